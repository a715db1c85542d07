"""Gives each local array a PTX variable of its own, so that an out-of-bounds access names it.

The compiler packs a kernel's local arrays into one block, in which an index that leaves one array
lands unnoticed in the next. It also lets arrays that are never live together share a slot.
"""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import replace

from gpulearn.emulator.launch import Array, Source
from gpulearn.ptx.parser import parse
from gpulearn.ptx.syntax import Address, Function, Instruction, Register, Symbol

_DEPOT = re.compile(r"\.local\s+\.align\s+(\d+)\s+\.b8\s+(__local_depot\d+)\[(\d+)\];")
_SET_UP = re.compile(r"mov\.u64\s+%SPL, \w+;|cvta\.local\.u64\s+%SP, %SPL;|\.reg \.b64\s+%SPL?;")
_SLOT = re.compile(r"add\.u64\s+(%\w+), %SP(L?), (\d+);")


def separate(
    ptx: str, entry: str, declared: list[Array], files: tuple[Source, ...]
) -> tuple[str, tuple[Array, ...]]:
    """Return the PTX with the kernel's block split up, and the arrays that could be told apart."""
    kernel = re.search(rf"\.entry {re.escape(entry)}\(.*?^\}}$", ptx, re.DOTALL | re.MULTILINE)
    depot = kernel and _DEPOT.search(kernel[0])
    if not (declared and kernel and depot):
        return ptx, ()
    body = _SET_UP.sub("", kernel[0])
    if "%SP" in _SLOT.sub("", body):  # unoptimized code reaches into the block from its start
        return ptx, ()
    alignment, name = int(depot[1]), depot[2]
    starts = sorted({int(offset) for _, _, offset in _SLOT.findall(body)})
    sizes = {f"{name}_{a}": b - a for a, b in itertools.pairwise([*starts, int(depot[3])])}
    lines = (
        f".local .align {math.gcd(alignment, start)} .b8 {slot}[{size}];"
        for start, (slot, size) in zip(starts, sizes.items(), strict=True)
    )
    body = body.replace(depot[0], "\n\t".join(lines))
    body = _SLOT.sub(
        lambda match: f"{'mov' if match[2] else 'cvta.local'}.u64 {match[1]}, {name}_{match[3]};",
        body,
    )
    ptx = ptx[: kernel.start()] + body + ptx[kernel.end() :]
    used_on = _lines_that_use(parse(ptx).functions[entry], set(sizes), files)
    arrays = []
    for slot, size in sizes.items():
        fitting = [array for array in declared if 0 <= size - _bytes(array) < alignment]
        if array := _the_one_named(fitting, declared, used_on[slot]):
            arrays.append(replace(array, symbol=slot))
    return ptx, tuple(arrays)


def _bytes(array: Array) -> int:
    return math.prod(array.shape) * array.itemsize


def _lines_that_use(
    kernel: Function, slots: set[str], files: tuple[Source, ...]
) -> dict[str, set[str]]:
    """Return the text of each line that loads or stores through an address made from a slot's."""
    by_name = {source.ptx_name: source for source in files}
    origins = {slot: slot for slot in slots}
    texts: dict[str, set[str]] = {slot: set() for slot in slots}
    for item in kernel.body:
        if not isinstance(item, Instruction):
            continue
        for operand in item.operands:
            base = operand.base if isinstance(operand, Address) else operand
            if not isinstance(base, Register | Symbol) or base.name not in origins:
                continue
            if isinstance(operand, Address):
                own = (line for line in item.lines[:1] if line.file in by_name and line.line)
                texts[origins[base.name]] |= {
                    by_name[line.file].locate(line.line).text for line in own
                }
            elif item.opcode in ("mov", "cvta", "add", "sub", "or", "mad"):
                assert isinstance(item.operands[0], Register)
                origins[item.operands[0].name] = origins[base.name]
    return texts


def _the_one_named(fitting: list[Array], declared: list[Array], lines: set[str]) -> Array | None:
    """Return the array that these lines index, or None: no name is better than a wrong one."""
    for line in lines:
        if names := {array.name for array in declared} & set(re.findall(r"(\w+)\s*\[", line)):
            fitting = [array for array in fitting if array.name in names]
    return fitting[0] if len(set(fitting)) == 1 else None
