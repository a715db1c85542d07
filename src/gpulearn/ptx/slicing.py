"""Reduces an instrumented kernel to its index checks, so that a correct one is cleared cheaply."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpulearn.ptx.marks import OPCODES
from gpulearn.ptx.parser import parse, statements_only
from gpulearn.ptx.syntax import Address, Function, Instruction, Operand, Register, Symbol, Vector

_ROOTS = ("checkindex", "bra", "brx", "ret", "exit")
_HIDDEN_INPUTS = ("bar", "barrier", "addc", "subc", "madc", "call")  # besides their operands


@functools.lru_cache(maxsize=32)
def index_slice(ptx: str, entry: str) -> str | None:
    """Return the module with only the branches, the index checks and what they are computed from.

    The slice touches no memory. There is none if an index or a branch depends on memory, or if the
    module has marks besides the kernel's own index checks.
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
