"""Implements the comparison and selection instructions."""

from __future__ import annotations

import operator

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.decode_context import DecodeContext, Reader, Step, UnsupportedError, dtype_of
from gpulearn.emulator.isa.logic_and_shift import CONNECTIVES, Binary
from gpulearn.emulator.isa.rounding import FORMATS, flush, narrow, widen
from gpulearn.emulator.isa.table import BITS, FLOATS, INTEGERS, Compute, decoder, elementwise
from gpulearn.emulator.lanes import Lanes
from gpulearn.emulator.taint import merge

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


def _test(context: DecodeContext, type_: str) -> Binary:
    """Return the comparison that the instruction's modifiers name."""
    name, ftz = context.require(COMPARISONS), context.take("ftz")
    test = operator.ne if name == "ne" and type_ not in FLOATS else COMPARISONS[name]
    if ftz:
        return lambda a, b: test(flush(widen(a, type_), type_), flush(widen(b, type_), type_))
    if type_ in ("f16", "bf16"):
        return lambda a, b: test(widen(a, type_), widen(b, type_))
    return test


def _half(pair: Lanes, index: int) -> Lanes:
    return (pair >> 16 * index).astype(np.uint16)


@decoder("setp", types=(*BITS, *INTEGERS, *FLOATS))
def compare(context: DecodeContext) -> Step:
    """Decode `setp`.

    A second result gets the opposite answer, or for pairs of halves the upper half's.
    """
    test, packed = _test(context, context.type.removesuffix("x2")), context.type.endswith("x2")
    connect, sources = CONNECTIVES.get(context.take(*CONNECTIVES) or ""), context.operands[1:]
    if len(context.items(0)) == 1 and not connect and not packed:
        return elementwise(context, test, ["pred", context.type, context.type])
    if len(sources) != 2 + bool(connect):
        raise UnsupportedError
    read_a, read_b = (context.reader(item, context.type) for item in sources[:2])
    others = [context.reader(item, "pred") for item in sources[2:]]
    writers, read_taint = (
        [context.writer(item, "pred") for item in context.items(0)],
        context.taint_reader(*sources),
    )

    def step(batch: Batch) -> None:
        a, b, taint = read_a(batch), read_b(batch), read_taint(batch)
        if packed:
            answers = [test(_half(a, index), _half(b, index)) for index in (0, 1)]
        else:
            answers = [holds := test(a, b), ~holds]
        if connect:
            answers = [connect(answer, others[0](batch)) for answer in answers]
        for write, answer in zip(writers, answers, strict=False):
            write(batch, answer, taint)

    return step


@decoder("set")
def compare_to_number(context: DecodeContext) -> Step:
    """Decode `set`. True is 1.0 in a float, and all ones in an integer."""
    target, source = context.types
    test, packed = _test(context, source.removesuffix("x2")), source.endswith("x2")
    connect = CONNECTIVES.get(context.take(*CONNECTIVES) or "")
    bits = np.dtype(f"u{dtype_of(target).itemsize // (1 + packed)}")
    true = ~np.zeros(1, bits)
    if target in FLOATS:
        true = narrow(np.ones(1), target.removesuffix("x2")).view(bits)

    def one(a: Lanes, b: Lanes, *other: Lanes) -> Lanes:
        return true * (connect(test(a, b), *other) if connect else test(a, b))

    def two(a: Lanes, b: Lanes, *other: Lanes) -> Lanes:
        low, high = (one(_half(a, index), _half(b, index), *other) for index in (0, 1))
        return high.astype(np.uint32) << 16 | low

    types = [target, source, source] + (["pred"] if connect else [])
    return elementwise(context, two if packed else one, types)


@decoder("testp", types=("f32", "f64"))
def test_property(context: DecodeContext) -> Step:
    """Decode `testp`."""
    smallest = 2.0 ** FORMATS[context.type][1]

    def is_subnormal(a: Lanes) -> Lanes:
        return (a != 0) & (np.abs(a) < smallest)

    tests: dict[str, Compute] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "notanumber": np.isnan,
        "number": lambda a: a == a,
        "subnormal": is_subnormal,
        "normal": lambda a: np.isfinite(a) & ~is_subnormal(a),  # PTX counts zero as normal
    }
    return elementwise(context, tests[context.require(tests)], ["pred", context.type])


@decoder("selp")
def select(context: DecodeContext) -> Step:
    """Decode `selp`."""
    return _choose(context, context.reader(context.operands[3], "pred"))


@decoder("slct")
def select_by_sign(context: DecodeContext) -> Step:
    """Decode `slct`."""
    read, ftz = context.reader(context.operands[3], context.types[1]), context.take("ftz")
    return _choose(context, lambda batch: (flush(read(batch), "f32") if ftz else read(batch)) >= 0)


def _choose(context: DecodeContext, read_condition: Reader) -> Step:
    """Return the step for a selection. Only the chosen value's taint passes to the result.

    That is how a kernel discards a masked-off load.
    """
    result, first, second, condition = context.operands
    read_a, read_b = context.reader(first, context.type), context.reader(second, context.type)
    write = context.writer(result, context.type)
    taint = [context.taint_reader(operand) for operand in (first, second, condition)]

    def step(batch: Batch) -> None:
        chosen, labels = read_condition(batch), None
        if batch.taint:
            a, b, own = (read(batch) for read in taint)
            either = np.where(chosen, 0 if a is None else a, 0 if b is None else b)
            labels = merge((either, own))
        write(batch, np.where(chosen, read_a(batch), read_b(batch)), labels)

    return step
