"""Asks ptxas what becomes of each shared-memory load and store of a kernel's PTX.

ptxas merges neighboring accesses into one LDS.64, LDS.128, STS.64 or STS.128 where it can prove the
alignment, and drops redundant ones. Each access is given a line number of its own, so the line
table of the machine code tells which of them remain, and how wide they have become.
"""

from __future__ import annotations

import functools
import json
import re
import subprocess
import tempfile
from collections import Counter
from fractions import Fraction
from pathlib import Path

from gpulearn.ptx import cubin
from gpulearn.ptx.assembler import find_ptxas, for_ptxas, run_tool
from gpulearn.ptx.parser import ASM_BOUNDARY, parse, statements_only
from gpulearn.ptx.syntax import TYPE_BYTES, Instruction, Label
from gpulearn.storage import cached

Widths = dict[int, Fraction]  # for each width in bytes, the share of executions that make one

_OTHER_LINE, _FIRST_LINE = 1, 2


@functools.lru_cache(maxsize=64)
def machine_widths(ptx: str, entry: str) -> dict[int, Widths]:
    """Return what each access became, by `Instruction.start`: nothing, if merged into another.

    The result is empty if ptxas cannot assemble the module by itself.
    """
    blocks, ptxas = _accesses_by_block(ptx), find_ptxas()
    if not (blocks and ptxas):
        return {}
    text, starts = numbered(ptx), _starts(blocks)
    try:
        key = (text, entry, Path(ptxas).stat().st_size)
        found = json.loads(cached("shared-accesses", key, lambda: _read(ptxas, text, entry)))
    except subprocess.CalledProcessError as error:
        if error.returncode < 0:  # it was killed, and that must not change a count
            raise
        return {}
    copies = {start: Counter[int]() for start in starts}
    for line, width in found:
        if line >= _FIRST_LINE:
            copies[starts[line - _FIRST_LINE]][width] += 1
    widths = {}
    for block in blocks:
        factor = _unroll_factor(block, [copies[access.start] for access in block])
        for access in block:
            made = copies[access.start].items()
            widths[access.start] = {width: Fraction(count, factor) for width, count in made}
    return widths


def _unroll_factor(block: list[Instruction], copies: list[Counter[int]]) -> int:
    """Infer how many executions of a basic block its copies in the machine code stand for.

    ptxas unrolls loops further, and merges across iterations too. The bytes that the copies move
    give the factor, except that a wide load may take in unused words and a repeated one is dropped.
    The access with the most copies corrects for those.
    """
    moved = sum(width * count for made in copies for width, count in made.items())
    ratio = Fraction(moved, sum(map(_width, block)))
    most = max(1, *(made.total() for made in copies))
    if ratio.denominator == 1 and ratio and most % ratio == 0:
        return int(ratio)
    return most * max(1, ratio // most)


def _width(access: Instruction) -> int:
    lanes = next((int(word[1]) for word in access.modifiers if word in ("v2", "v4")), 1)
    return lanes * next((TYPE_BYTES[word] for word in access.modifiers if word in TYPE_BYTES), 1)


def _accesses_by_block(ptx: str) -> list[list[Instruction]]:
    """Return the plain loads and stores of shared memory in each basic block that has any."""
    blocks: list[list[Instruction]] = []
    for function in parse(ptx).functions.values():
        blocks.append([])
        for item in function.body:
            if isinstance(item, Label) or item.opcode == "bra":
                blocks.append([])
            elif item.opcode in ("ld", "st") and ".shared" in item.name:
                blocks[-1].append(item)
    return [block for block in blocks if block]


def _starts(blocks: list[list[Instruction]]) -> list[int]:
    return sorted(access.start for block in blocks for access in block)


def numbered(ptx: str) -> str:
    """Return the module with a line of its own for each shared access, and one for all the rest."""
    text, pieces, done = statements_only(ptx), [], 0
    for line, start in enumerate(_starts(_accesses_by_block(ptx)), _FIRST_LINE):
        end = text.index(";", start) + 1
        pieces += [_on_one_line(text[done:start]), f"\n.loc 1 {line} 0\n", text[start:end]]
        pieces.append(f"\n.loc 1 {_OTHER_LINE} 0\n")
        done = end
    return "".join([*pieces, _on_one_line(text[done:].rstrip("\0")), '\n.file 1 "accesses"\n'])


def _on_one_line(text: str) -> str:
    return re.sub(r"\.loc\s.*", f".loc 1 {_OTHER_LINE} 0", ASM_BOUNDARY.sub("", text))


def _read(ptxas: str, ptx: str, entry: str) -> str:
    with tempfile.TemporaryDirectory(prefix="gpulearn-") as folder:
        Path(folder, "kernel.ptx").write_bytes(for_ptxas(ptx))
        options = ["-arch=sm_80", "-lineinfo", f"--entry={entry}", "-o", "kernel.cubin"]
        run_tool.get()([ptxas, *options, "kernel.ptx"], folder).check_returncode()
        return json.dumps(cubin.shared_accesses(Path(folder, "kernel.cubin").read_bytes(), entry))
