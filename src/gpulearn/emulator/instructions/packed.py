"""Integer arithmetic on the bytes and halves of a word: dot products and the video instructions."""

from __future__ import annotations

import operator

import numpy as np

from gpulearn.emulator.form import Form, Step, UnsupportedError
from gpulearn.emulator.instructions.bits import limiter
from gpulearn.emulator.instructions.comparisons import COMPARISONS
from gpulearn.emulator.instructions.table import Compute, decoder, elementwise
from gpulearn.emulator.lanes import Lanes


def _split(words: Lanes, pieces: int) -> Lanes:
    """A row of int64 pieces for each word, signed if the word is."""
    narrow = np.ascontiguousarray(words).view(f"{words.dtype.kind}{4 // pieces}")
    return narrow.reshape(-1, pieces).astype(np.int64)


def _join(pieces: Lanes, bits: int) -> Lanes:
    shifted = (pieces & (1 << bits) - 1) << bits * np.arange(pieces.shape[1])
    return shifted.sum(axis=1).astype(np.uint32)


def _clamp(values: Lanes, signed: bool, bits: int) -> Lanes:
    lowest = -(1 << bits - 1) if signed else 0
    return np.clip(values, lowest, lowest + (1 << bits) - 1)


@decoder("dp4a", "dp2a")
def dot_product(form: Form) -> Step:
    pieces = int(form.instruction.opcode[2])
    first = 2 if pieces == 2 and form.require(("lo", "hi")) == "hi" else 0

    def compute(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        products = _split(a, pieces) * _split(b, 4)[:, first : first + pieces]
        return (products.sum(axis=1) + c).astype(np.uint32)

    return elementwise(form, compute, ["u32", *form.types, "u32"])


@decoder("cvt.pack.sat")
def convert_and_pack(form: Form) -> Step:
    """Two numbers go in the low bits. Those of a third source move up to fill the rest."""
    target = form.take("s4", "u4", "s2", "u2") or form.type
    signed, bits = target[0] == "s", int(target[1:])

    def compute(a: Lanes, b: Lanes, *rest: Lanes) -> Lanes:
        pair = np.stack(np.broadcast_arrays(b, a), axis=1).astype(np.int64)
        word = _join(_clamp(pair, signed, bits), bits)
        return word | rest[0] << 2 * bits if rest else word

    return elementwise(form, compute, ["u32", "s32", "s32"] + ["u32"] * (bits < 16))


_OPERATIONS: dict[str, Compute] = {
    "add": operator.add,
    "sub": operator.sub,
    "absdiff": lambda a, b: np.abs(a - b),
    "min": np.minimum,
    "max": np.maximum,
    "avrg": lambda a, b: a + b + (a + b >= 0) >> 1,
}


def _operation(form: Form, name: str) -> Compute:
    if name == "set":
        test = COMPARISONS[form.require(COMPARISONS)]
        return lambda a, b: test(a, b).astype(np.int64)
    if name in ("shl", "shr"):
        limit = limiter(form)
        return lambda a, b: a << limit(b) if name == "shl" else a >> limit(b)
    return _OPERATIONS[name]


@decoder(
    *(f"v{name}" for name in ("add", "sub", "absdiff", "min", "max", "set", "shl", "shr")),
    *(f"v{name}{pieces}" for name in (*_OPERATIONS, "set") for pieces in (2, 4)),
)
def video(form: Form) -> Step:
    """Works on 1, 2 or 4 pieces, and may then add the results to a third source.

    Left unsupported, and emitted by no compiler: selectors such as `a.b1`, and `.sat`, `.min` and
    `.max` on whole words, for which a card does not give what the manual says.
    """
    opcode = form.instruction.opcode
    pieces = int(opcode[-1]) if opcode[-1].isdigit() else 1
    operation, adds = _operation(form, opcode[1:].rstrip("24")), form.take("add")
    sat = pieces > 1 and form.take("sat")
    if len(form.types) not in (2, 3):
        raise UnsupportedError
    target, *sources = ["u32", *form.types][-3:]

    def compute(a: Lanes, b: Lanes, *third: Lanes) -> Lanes:
        results = operation(_split(a, pieces), _split(b, pieces))
        if sat:
            results = _clamp(results, target == "s32", 32 // pieces)
        if adds:
            return (results.sum(axis=1) + third[0]).astype(np.uint32)
        return _join(results, 32 // pieces)

    return elementwise(form, compute, [target, *sources] + [target] * bool(adds or pieces > 1))
