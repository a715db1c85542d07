"""Defines the pseudo-instructions of an instrumented build, and slices such a build.

A frontend adds these marks to a second build of a kernel. They are not PTX, and they have no side
effects, so the compiler drops those whose results nothing uses.

    checkindex.s64 result, index, extent, axis, name;   the index, tainted if outside the axis
    uninit.bN result, name, line;                       the value of an uninitialized variable
    opaque.b32 result, value;                           the value, which the compiler cannot fold
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpulearn.ptx.parser import parse, statements_only
from gpulearn.ptx.syntax import Address, Function, Instruction, Operand, Register, Symbol, Vector

OPCODES = ("checkindex", "uninit", "opaque")
_MARK = re.compile(rf"^\s*(?:{'|'.join(OPCODES)})\.[bs]\d+ ", re.MULTILINE)

_ROOTS = ("checkindex", "bra", "brx", "ret", "exit")
_HIDDEN_INPUTS = ("bar", "barrier", "addc", "subc", "madc", "call")  # besides their operands


def if_marked(ptx: str) -> str:
    """Return the PTX if a mark has survived optimization, and otherwise nothing."""
    return ptx if _MARK.search(ptx) else ""


def encode_name(name: str) -> str:
    """Spell any text as a PTX identifier."""
    return f"name_{name.encode().hex()}"


def decode_name(symbol: str) -> str:
    """Return the text that `encode_name` encoded."""
    return bytes.fromhex(symbol.removeprefix("name_")).decode()


@functools.lru_cache(maxsize=32)
def index_slice(ptx: str, entry: str) -> str | None:
    """Return the module reduced to its branches, its index checks and their inputs.

    The slice accesses no memory, so it clears a correct kernel cheaply. There is none if an index
    or a branch depends on memory, or if the module has marks besides the kernel's own index checks.
    """
    functions = parse(ptx).functions
    kernel = functions[entry]
    for function in functions.values():
        marks = {step.opcode for step in _instructions(function)}.intersection(OPCODES)
        if marks - ({"checkindex"} if function is kernel else set()):
            return None
    writers = defaultdict(list)
    for step in _instructions(kernel):
        for register in _registers(step.operands[:1]):
            writers[register].append(step)
    pending = [step for step in _instructions(kernel) if step.opcode in _ROOTS]
    kept = set()
    while pending:
        step = pending.pop()
        if step.opcode in _HIDDEN_INPUTS or _reads_memory(step, kernel):
            return None
        kept.add(step.start)
        for register in _registers([*step.operands[step.opcode != "brx" :], step.guard]):
            pending += writers.pop(register, ())
    text, pieces, done = statements_only(ptx), [], 0
    for step in _instructions(kernel):
        if step.start not in kept:
            pieces.append(text[done : step.start])
            done = text.index(";", step.start) + 1
    return "".join([*pieces, text[done:]])


def _instructions(function: Function) -> Iterator[Instruction]:
    return (item for item in function.body if isinstance(item, Instruction))


def _registers(operands: Iterable[Operand | None]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, Register):
            yield operand.name
        elif isinstance(operand, Vector):
            yield from _registers(operand.items)


def _reads_memory(step: Instruction, kernel: Function) -> bool:
    bases = {operand.base for operand in step.operands if isinstance(operand, Address)}
    return bool(bases) and not bases <= {Symbol(parameter.name) for parameter in kernel.parameters}
