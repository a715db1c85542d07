"""Decides whether two runs of a kernel agree, allowing for rounding and for partial results."""

from __future__ import annotations

import importlib
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpulearn.emulator.lanes import Mask
from gpulearn.emulator.launch import Array, Launch
from gpulearn.emulator.memory import POISON_BYTES, Bytes
from gpulearn.sanitizer.byte_ranges import Spans
from gpulearn.sanitizer.trial_launch import Effects, base_address, has_atomics

Contents = Mapping[int, Bytes]  # by the address of each allocation

# How far two orders of summation may drift apart, relative to the size of the results. The
# narrowest type in the kernel's PTX decides.
_TOLERANCES = (
    (re.compile(r"\.e5m2|\.e4m3"), 0.5),
    (re.compile(r"\.bf16"), 2**-4),
    (re.compile(r"\.f16|\.tf32"), 2**-7),
    (re.compile(r"\.f32"), 2**-9),
)
_FLOAT64_TOLERANCE = 2**-32
_NARROW_ATOMIC = re.compile(r"\b(?:atom|red)\.\S*\.b?f16")
_MIN_REDUCTION = 8  # bytes read for each byte written


@dataclass(frozen=True)
class TrialRun:
    """One launch, with the memory that it started from and the memory that it left."""

    launch: Launch
    effects: Effects
    before: Contents
    after: Contents

    def flags(self, array: Array, spans: Mapping[int, Spans]) -> Mask:
        """Return a flag for each element of an array: whether it starts in the spans."""
        base = base_address(array.address)
        return elements(array, spans.get(base, Spans()).mask(self.after[base].size), np.bool_)

    def written(self, array: Array) -> Mask:
        """Return a flag for each element of an array: whether the launch wrote it."""
        return self.flags(array, self.effects.written)


@dataclass(frozen=True)
class Difference:
    """The elements of an argument in which two runs disagree, and the values of the first one."""

    array: Array
    where: Mask
    values: tuple[Any, Any]

    @property
    def index(self) -> tuple[int, ...]:
        """The index of the first element that differs."""
        return tuple(map(int, np.unravel_index(self.where.argmax(), self.where.shape)))

    @property
    def element(self) -> str:
        """That element as it is written in code, such as `out[2, 3]`."""
        return f"{self.array.name}[{', '.join(map(str, self.index))}]"

    def spans(self, size: int) -> Spans:
        """Return their bytes, in an allocation of this size."""
        array, mask = self.array, np.zeros(size, bool)
        offset = array.address - base_address(array.address)
        shape, strides = (*array.shape, array.itemsize), (*array.steps, 1)
        np.ndarray(shape, bool, mask, offset, strides)[self.where.reshape(array.shape)] = True
        return Spans.of_mask(mask)


def dtype_of(array: Array) -> np.dtype | None:
    """Return an argument's type if it holds real numbers."""
    if array.dtype.startswith(("bfloat", "float8")):  # NumPy learns these names from ml_dtypes
        importlib.import_module("ml_dtypes")
    is_real = re.fullmatch(r"bool|u?int(8|16|32|64)|b?float\d\d|float8_e\dm\d(fn)?", array.dtype)
    return np.dtype(array.dtype) if is_real else None


def elements(array: Array, data: np.ndarray, dtype: Any) -> np.ndarray:
    """Return an argument as a NumPy view of the bytes of its allocation."""
    offset = array.address - base_address(array.address)
    return np.atleast_1d(np.ndarray(array.shape, dtype, data, offset, array.steps))


def _values(array: Array, contents: Contents) -> np.ndarray:
    values = elements(array, contents[base_address(array.address)], dtype_of(array))
    return values.astype(np.float64) if "float" in array.dtype else values


def _arrays(run: TrialRun) -> Iterator[Array]:
    for array in run.launch.arrays:
        if dtype_of(array) is not None and base_address(array.address) in run.after:
            yield array


def _changed(first: TrialRun, second: TrialRun) -> Iterator[Array]:
    for array in _arrays(first):
        base = base_address(array.address)
        if base in second.after and not np.array_equal(first.after[base], second.after[base]):
            yield array


def _rms(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return math.sqrt(np.square(finite, dtype=np.float64).mean()) if finite.size else 0.0


def _relative_tolerance(array: Array, *runs: TrialRun) -> float:
    if array.dtype.startswith("float8"):  # on sm_80, integer instructions convert to it
        return _TOLERANCES[0][1]
    ptx = "".join(run.launch.kernel.ptx for run in runs)
    return next((limit for name, limit in _TOLERANCES if name.search(ptx)), _FLOAT64_TOLERANCE)


def _cancellation(array: Array, run: TrialRun) -> float:
    """Return the rounding error of a sum of the inputs, which stays when the terms cancel."""
    outputs = max(int(run.written(array).sum()), 1)
    error = 0.0
    for source in _arrays(run):
        if "float" in source.dtype:
            terms = _values(source, run.before)[run.flags(source, run.effects.read)]
            share, size = terms.size / outputs, _rms(terms)
            error += size * share * (2**-50 if array.dtype == "float64" else 2**-22)
            if _NARROW_ATOMIC.search(run.launch.kernel.ptx):
                error += size * math.sqrt(share) * _relative_tolerance(array, run)
    return error


def _beyond(first: np.ndarray, second: np.ndarray, tolerance: Any) -> Mask:
    is_same = (first == second) | (np.isnan(first) & np.isnan(second))
    is_finite = np.isfinite(first) & np.isfinite(second)
    return np.asarray(~is_same & ~(is_finite & (np.abs(first - second) <= tolerance)))


def _rounding(array: Array, first: TrialRun, second: TrialRun) -> Any:
    """Return how much each element of a floating-point array may differ by rounding alone."""
    values = _values(array, first.after)
    size = np.abs(values) + _rms(values[first.written(array)])
    return size * _relative_tolerance(array, first, second) + _cancellation(array, first)


def _difference(array: Array, where: Mask, first: TrialRun, second: TrialRun) -> list[Difference]:
    if not where.any():
        return []
    index = np.unravel_index(where.argmax(), where.shape)
    before, after = (_values(array, run.after)[index].item() for run in (first, second))
    return [Difference(array, where, (before, after))]


@np.errstate(all="ignore")
def between_repeats(once: TrialRun, again: TrialRun) -> list[Difference]:
    """Compare two runs of one compiled kernel that started from different memory.

    A small update, such as an optimizer's, counts. Normalizing twice, which changes the last bits
    after a large first change, does not.
    """
    found = []
    for array in _changed(once, again):
        first, second = _values(array, once.after), _values(array, again.after)
        where = first != second
        if "float" in array.dtype:
            update = np.abs(first - _values(array, once.before))[once.written(array)]
            last_bits = np.abs(first) * 2.0 ** {8: -50, 4: -21}.get(array.itemsize, -10)
            tolerance = np.minimum(_rounding(array, once, again), _rms(update) / 8)
            where = _beyond(first, second, np.maximum(tolerance, last_bits))
        found += _difference(array, where, once, again)
    return found


@np.errstate(all="ignore")
def between_configurations(
    first: TrialRun, second: TrialRun, *, knows_layout: bool
) -> list[Difference]:
    """Compare two builds of a kernel that started from the same memory.

    `knows_layout` says that the caller may ask which one ran, to read only what that one wrote.
    """
    found = []
    for array in _changed(first, second):
        values, others = _values(array, first.after), _values(array, second.after)
        where = values != others
        if "float" in array.dtype:
            where = _beyond(values, others, _rounding(array, first, second))
        if not where.any() or _is_rounded_integer(array, first, values[where], others[where]):
            continue
        if _is_reordered(array, first, second):
            continue
        if _holds_partial_results(array, first, second, where):
            is_consumed = knows_layout or has_atomics(first.launch.kernel)
            where &= not is_consumed and _is_uninitialized(array, first, second)
        found += _difference(array, where, first, second)
    return found


def _is_rounded_integer(
    array: Array, run: TrialRun, values: np.ndarray, others: np.ndarray
) -> bool:
    """Return whether a few quantized values are off by one, as rounding can make them."""
    if array.dtype not in ("int8", "uint8") or not any("float" in a.dtype for a in _arrays(run)):
        return False
    is_few = values.size <= run.written(array).sum() / 64
    return bool(is_few and (np.abs(values.astype(int) - others) <= 1).all())


def _is_reordered(array: Array, first: TrialRun, second: TrialRun) -> bool:
    """Return whether the values differ only in an order that atomics decide."""
    if not has_atomics(first.launch.kernel):
        return False
    values, others = (np.sort(_values(array, run.after), axis=None) for run in (first, second))
    return bool(np.array_equal(values, others, equal_nan="float" in array.dtype))


def _holds_partial_results(array: Array, first: TrialRun, second: TrialRun, where: Mask) -> bool:
    """Return whether the array holds a partial result for each program or split."""
    runs = first, second
    inputs = [
        {base: spans for base, spans in run.effects.read.items() if base not in run.effects.written}
        for run in runs
    ]
    if not inputs[0] or inputs[0] != inputs[1]:  # one of them missed some of the data
        return False
    written = [run.written(array) for run in runs]
    counts = [int(mask.sum()) for mask in written]
    if not np.array_equal(written[0], written[1]):
        is_per_program = counts[0] * second.launch.blocks == counts[1] * first.launch.blocks
        return is_per_program or bool((where & written[0] & written[1]).any())
    read = sum(spans.size for spans in inputs[0].values())
    if counts[0] < 2 or read < _MIN_REDUCTION * counts[0] * array.itemsize:
        return False
    values, others = (_values(array, run.after)[written[0]] for run in runs)
    slack = _relative_tolerance(array, *runs) * np.abs(values).sum() / math.sqrt(counts[0])
    is_same_sum = abs(values.sum() - others.sum()) <= (slack if "float" in array.dtype else 0)
    # With one value for each program, the extreme alone says something.
    is_same_extreme = values.max() == others.max() or values.min() == others.min()
    is_persistent = counts[0] == first.launch.blocks == second.launch.blocks
    return bool(is_same_sum or (is_persistent and is_same_extreme))


def _is_uninitialized(array: Array, first: TrialRun, second: TrialRun) -> Mask:
    """Flag the elements that only one of the runs writes, and that nothing wrote before."""
    data = first.before[base_address(array.address)]
    is_poison = data == np.resize(POISON_BYTES, data.size)
    whole = elements(array, is_poison, f"u{array.itemsize}")
    is_fresh = whole == np.ones(array.itemsize, np.uint8).view(whole.dtype)
    return np.asarray(is_fresh & (first.written(array) != second.written(array)))
