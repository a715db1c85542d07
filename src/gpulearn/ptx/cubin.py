"""Reads the shared-memory loads and stores of an sm_80 cubin, each with its source line.

nvdisasm prints the same facts, but it takes about 0.4 s to start, ten times what ptxas takes for a
small kernel. A test checks that the two agree.
"""

from __future__ import annotations

import bisect
import struct
from collections.abc import Iterator

_INSTRUCTION_BYTES = 16
_OPCODE_MASK, _SHARED_OPCODES = 0xFFF, (0x984, 0x388, 0x988)  # LDS, and the two forms of STS
_SIZE_SHIFT, _SIZES = 73, (1, 1, 2, 2, 4, 8, 16, 16)  # .U8 .S8 .U16 .S16 (none) .64 .128 .U.128
# Opcodes of a DWARF line program.
_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _CONST_ADD_PC = 0, 1, 2, 3, 8


def shared_accesses(cubin: bytes, entry: str) -> list[tuple[int, int]]:
    """Return the line and the width in bytes of each LDS and STS. The cubin holds one kernel."""
    sections = _sections(cubin)
    code, lines = sections[f".text.{entry}"], {0: 0}
    if sections.get(".debug_line"):
        lines.update(_line_table(sections[".debug_line"]))
    addresses, found = sorted(lines), []
    for address in range(0, len(code), _INSTRUCTION_BYTES):
        word = int.from_bytes(code[address : address + _INSTRUCTION_BYTES], "little")
        if word & _OPCODE_MASK in _SHARED_OPCODES:
            line = lines[addresses[bisect.bisect_right(addresses, address) - 1]]
            found.append((line, _SIZES[word >> _SIZE_SHIFT & 7]))
    return found


def _sections(elf: bytes) -> dict[str, bytes]:
    table, entry_size, count, names_index = struct.unpack_from("<Q10xHHH", elf, 0x28)
    headers = [struct.unpack_from("<I20xQQ", elf, table + n * entry_size) for n in range(count)]
    names = headers[names_index][1]
    return {
        elf[names + name : elf.index(0, names + name)].decode(): elf[start : start + size]
        for name, start, size in headers
    }


def _line_table(section: bytes) -> Iterator[tuple[int, int]]:
    """Yield each address at which the line changes, and that line. ptxas writes DWARF 2."""
    header_size, unit, line_base, line_range, opcode_base = struct.unpack_from("<6xIBxbBB", section)
    operand_counts = section[15 : 14 + opcode_base]
    program, address, line = iter(section[10 + header_size :]), 0, 1
    for opcode in program:
        if opcode >= opcode_base:
            steps, rest = divmod(opcode - opcode_base, line_range)
            address, line = address + steps * unit, line + line_base + rest
            yield address, line
        elif opcode == _EXTENDED:
            if [next(program) for _ in range(_leb128(program))] == [1]:  # the sequence ends
                return
        elif opcode == _COPY:
            yield address, line
        elif opcode == _ADVANCE_PC:
            address += _leb128(program) * unit
        elif opcode == _ADVANCE_LINE:
            line += _leb128(program, signed=True)
        elif opcode == _CONST_ADD_PC:
            address += (255 - opcode_base) // line_range * unit
        else:
            for _ in range(operand_counts[opcode - 1]):
                _leb128(program)


def _leb128(stream: Iterator[int], *, signed: bool = False) -> int:
    value = bits = 0
    for byte in stream:
        value, bits = value | (byte & 0x7F) << bits, bits + 7
        if byte < 0x80:
            return value - (1 << bits if signed and byte & 0x40 else 0)
    return value
