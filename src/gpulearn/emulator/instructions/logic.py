"""Moves, bit operations, comparisons and selection."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.form import Form, Step, UnsupportedError
from gpulearn.emulator.instructions.rounding import flush, widen
from gpulearn.emulator.instructions.table import (
    BITS,
    FLOATS,
    INTEGERS,
    decoder,
    elementwise,
    instruction,
)
from gpulearn.emulator.lanes import Lanes
from gpulearn.emulator.shadows import merge
from gpulearn.ptx.syntax import TYPE_BYTES

WORDS = ("b32", "b64")
Binary = Callable[[Lanes, Lanes], Lanes]
CONNECTIVES: dict[str, Binary] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


@decoder("mov")
def move(form: Form) -> Step:
    """A copy, or the packing of narrow registers into a wide one and back."""
    results, sources = form.items(0), form.items(1)
    pieces = max(len(results), len(sources))
    if pieces == 1:
        return elementwise(form, lambda a: a, [form.type] * 2)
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


# NumPy, like PTX, treats a shift by the width or more as shifting every bit out.
@instruction("shl", types=BITS, signature="t t u32")
def shift_left(a: Lanes, amount: Lanes) -> Lanes:
    return a << np.minimum(amount, 64).astype(a.dtype)


@instruction("shr", types=BITS + INTEGERS, signature="t t u32")
def shift_right(a: Lanes, amount: Lanes) -> Lanes:
    return a >> np.minimum(amount, 64).astype(a.dtype)


@decoder("shf", types=("b32",))
def funnel_shift(form: Form) -> Step:
    left, clamp = form.require(("l", "r")) == "l", form.require(("clamp", "wrap")) == "clamp"

    def compute(low: Lanes, high: Lanes, amount: Lanes) -> Lanes:
        amount = np.minimum(amount, 32) if clamp else amount & 31
        both = high.astype(np.uint64) << 32 | low
        return (both << amount >> 32 if left else both >> amount).astype(np.uint32)

    return elementwise(form, compute, ["b32"] * 4)


@instruction("popc", types=WORDS, signature="u32 t")
def count_ones(a: Lanes) -> Lanes:
    return np.bitwise_count(a).astype(np.uint32)


def _bit_length(a: Lanes) -> Lanes:
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | a >> shift
    return count_ones(a)


@instruction("clz", types=WORDS, signature="u32 t")
def count_leading_zeros(a: Lanes) -> Lanes:
    return 8 * a.itemsize - _bit_length(a)


@instruction("bfind", types=("u32", "u64", "s32", "s64"), signature="u32 t")
def find_top_bit(a: Lanes) -> Lanes:
    return _bit_length(np.where(a < 0, ~a, a).view(f"u{a.itemsize}")) - 1


@instruction("bfind.shiftamt", types=("u32", "u64", "s32", "s64"), signature="u32 t")
def shift_to_top(a: Lanes) -> Lanes:
    position = find_top_bit(a)
    return np.where(position == 0xFFFFFFFF, position, 8 * a.itemsize - 1 - position)


@instruction("brev", types=WORDS)
def reverse_bits(a: Lanes) -> Lanes:
    bits = np.unpackbits(a.byteswap().view(np.uint8), bitorder="big")
    return np.packbits(bits, bitorder="little").view(a.dtype)


def _field(a: Lanes, length: Lanes) -> Lanes:
    return shift_left(np.ones(1, a.dtype), length) - 1


@instruction("bfe", types=("u32", "u64", "s32", "s64"), signature="t t u32 u32")
def extract_field(a: Lanes, position: Lanes, length: Lanes) -> Lanes:
    position, length = position & 0xFF, length & 0xFF
    shifted, field = shift_right(a, position), _field(a, length)
    if a.dtype.kind == "u":
        return shifted & field
    negative = (length != 0) & (shift_right(shifted, length - 1) & 1 != 0)
    return np.where(negative, shifted | ~field, shifted & field)


@instruction("bfi", types=WORDS, signature="t t t u32 u32")
def insert_field(a: Lanes, b: Lanes, position: Lanes, length: Lanes) -> Lanes:
    field = shift_left(_field(a, length & 0xFF), position & 0xFF)
    return b & ~field | shift_left(a, position & 0xFF) & field


@instruction("prmt", types=("b32",))
def permute_bytes(a: Lanes, b: Lanes, selectors: Lanes) -> Lanes:
    source, result = b.astype(np.uint64) << 32 | a, np.zeros(1, np.uint64)
    for position in range(4):
        selector = selectors >> 4 * position
        byte = source >> (selector & 7) * 8 & 0xFF
        result = result | np.where(selector & 8, (byte >> 7) * 0xFF, byte) << 8 * position
    return result.astype(np.uint32)


@instruction("lop3", types=("b32",))
def lookup_logic(a: Lanes, b: Lanes, c: Lanes, table: Lanes) -> Lanes:
    result = np.zeros(1, np.uint32)
    for row in range(8):
        if table[0] >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (
                c if row & 1 else ~c
            )
    return result


COMPARISONS: dict[str, Binary] = {
    "eq": operator.eq,
    "ne": lambda a, b: (a < b) | (a > b),  # false for NaN, unlike NumPy's !=
    **dict.fromkeys(("lt", "lo"), operator.lt),
    **dict.fromkeys(("le", "ls"), operator.le),
    **dict.fromkeys(("gt", "hi"), operator.gt),
    **dict.fromkeys(("ge", "hs"), operator.ge),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": operator.ne,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}


@decoder("setp", types=(*BITS, *INTEGERS, "f16", "bf16", "f32", "f64"))
def compare(form: Form) -> Step:
    test, type_ = COMPARISONS[form.require(COMPARISONS)], form.type
    connect, ftz = CONNECTIVES.get(form.take(*CONNECTIVES) or ""), form.take("ftz")
    if len(form.items(0)) > 1:
        raise UnsupportedError

    def compute(a: Lanes, b: Lanes, *other: Lanes) -> Lanes:
        if type_ in FLOATS:
            a, b = widen(a, type_), widen(b, type_)
        holds = test(flush(a, type_), flush(b, type_)) if ftz else test(a, b)
        return connect(holds, *other) if connect else holds

    return elementwise(form, compute, ["pred", type_, type_] + ["pred"] * bool(connect))


@decoder("selp")
def select(form: Form) -> Step:
    """Only the chosen value's doubt goes on: this is how a kernel discards a spare load."""
    result, first, second, condition = form.operands
    read_a, read_b = form.reader(first, form.type), form.reader(second, form.type)
    read_condition, write = form.reader(condition, "pred"), form.writer(result, form.type)
    marks = [form.marks(operand) for operand in (first, second, condition)]

    def step(batch: Batch) -> None:
        chosen, doubts = read_condition(batch), None
        if batch.marks:
            a, b, own = (read(batch) for read in marks)
            either = np.where(chosen, 0 if a is None else a, 0 if b is None else b)
            doubts = merge((either, own))
        write(batch, np.where(chosen, read_a(batch), read_b(batch)), doubts)

    return step
