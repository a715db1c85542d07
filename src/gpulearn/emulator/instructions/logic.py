"""Moves, and the logic of predicates and bits."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.form import Form, Step
from gpulearn.emulator.instructions.surroundings import read_surroundings
from gpulearn.emulator.instructions.table import BITS, decoder, elementwise, instruction
from gpulearn.emulator.lanes import Lanes
from gpulearn.emulator.shadows import merge
from gpulearn.ptx.syntax import TYPE_BYTES

Binary = Callable[[Lanes, Lanes], Lanes]
CONNECTIVES: dict[str, Binary] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


@decoder("mov")
def move(form: Form) -> Step:
    """A copy, or the packing of narrow registers into a wide one and back."""
    results, sources = form.items(0), form.items(1)
    pieces = max(len(results), len(sources))
    if pieces == 1:
        return read_surroundings(form) or elementwise(form, lambda a: a, [form.type] * 2)
    size = TYPE_BYTES[form.type]
    piece, whole = f"b{size * 8 // pieces}", f"b{size * 8}"
    readers = [form.reader(item, piece if len(sources) > 1 else whole) for item in sources]
    writers = [form.writer(item, piece if len(results) > 1 else whole) for item in results]
    marks, result_dtype = form.marks(*sources), f"u{size // len(results)}"

    def step(batch: Batch) -> None:
        columns = np.broadcast_arrays(*[read(batch) for read in readers])
        values, doubts = np.stack(columns, axis=1).view(result_dtype), marks(batch)
        for index, write in enumerate(writers):
            write(batch, np.ascontiguousarray(values[:, index]), doubts)

    return step


@decoder("and", "or", types=("pred", *BITS))
def connective(form: Form) -> Step:
    """A clean operand that settles the result alone clears any doubt about the other."""
    opcode = form.instruction.opcode
    compute, (result, left, right) = CONNECTIVES[opcode], form.operands
    read_a, read_b = form.reader(left, form.type), form.reader(right, form.type)
    marks_a, marks_b, write = form.marks(left), form.marks(right), form.writer(result, form.type)

    def step(batch: Batch) -> None:
        a, b = read_a(batch), read_b(batch)
        doubt_a, doubt_b = marks_a(batch), marks_b(batch)
        doubts = merge((doubt_a, doubt_b))
        if doubts is not None:
            for value, own in ((a, doubt_a), (b, doubt_b)):
                settles = (value if opcode == "and" else ~value) == 0
                doubts = np.where(settles if own is None else settles & (own == 0), 0, doubts)
        write(batch, compute(a, b), doubts)

    return step


@instruction("xor", types=("pred", *BITS))
def exclusive_or(a: Lanes, b: Lanes) -> Lanes:
    return a ^ b


@instruction("not", types=("pred", *BITS))
def invert(a: Lanes) -> Lanes:
    return ~a


@instruction("cnot", types=BITS)
def is_zero(a: Lanes) -> Lanes:
    return (a == 0).astype(a.dtype)


@instruction("lop3", types=("b32",))
def lookup_logic(a: Lanes, b: Lanes, c: Lanes, table: Lanes) -> Lanes:
    result = np.zeros(1, np.uint32)
    for row in range(8):
        if table[0] >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (
                c if row & 1 else ~c
            )
    return result
