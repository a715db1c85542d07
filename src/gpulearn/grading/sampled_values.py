"""Compares the elements that a sample of blocks has computed with their expected values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpulearn.analysis.samples import Store
from gpulearn.emulator.lanes import Indices
from gpulearn.emulator.launch import Array
from gpulearn.emulator.memory import Allocation
from gpulearn.findings import Finding
from gpulearn.frontends.arrays import dtype_named
from gpulearn.grading.comparison import misses
from gpulearn.grading.spec import Exercise, Sampled

MAX_COMPARED = 1 << 16
MAX_ROW_ELEMENTS = 1 << 19  # in the rows that `expected` is given, unless one row has more
MAX_OPERAND_ELEMENTS = 1 << 23  # beyond it, `expected` would take too long
AT_LARGE_INDICES = (
    "The smaller cases were right. Look for an index or a count that is computed in floating "
    "point or in 32 bits. float32 holds integers exactly only up to 2**24."
)

Index = tuple[Indices, ...]


def compare_sampled(
    spec: Exercise,
    sampled: Sampled,
    inputs: dict[str, Any],
    result: Array,
    allocation: Allocation,
    stores: list[Store],
) -> tuple[int, Finding | None]:
    """Return how many elements were compared, and a finding if any is wrong."""
    start = result.address - allocation.address
    index = _stored_elements(result, start, stores)
    expected = None
    if index and index[0].size and sampled.expected_at:
        expected = sampled.expected_at(result.name, index, **inputs)
    elif index and index[0].size and sampled.rows:
        index, expected = _by_rows(spec, sampled, inputs, result, index)
    if expected is None:
        return 0, None
    whole = np.ndarray(
        result.shape, dtype_named(result.dtype), allocation.data, start, result.steps
    )
    got, expected = whole[index], np.asarray(expected).astype(np.float64)
    wrong = np.flatnonzero(misses(got, expected, spec.tolerance_of(result.name)))
    if not wrong.size:
        return got.size, None
    first = wrong[0]
    element = f"{result.name}[{', '.join(str(axis[first]) for axis in index)}]"
    message = (
        f"{element} is {float(got[first]):.10g}, and should be {expected[first]:.10g}; "
        f"{wrong.size:,} of {got.size:,} sampled elements are wrong"
    )
    return got.size, Finding("wrong-result", message, hint=AT_LARGE_INDICES)


def _spread(values: Indices, most: int) -> Indices:
    """Return at most so many of the values, evenly spaced, and always the last."""
    return values[:: -math.ceil(values.size / most)][::-1] if values.size else values


def _stored_elements(array: Array, start: int, stores: list[Store]) -> Index:
    """Return the indices of the array's elements that the stores wrote in full."""
    size = array.itemsize
    pieces = [
        (starts[:, None] + np.arange(0, width - size + 1, size)).ravel() for starts, width in stores
    ]
    rest = np.unique(_spread(np.sort(np.concatenate(pieces)), MAX_COMPARED)) - start
    index = [np.zeros_like(rest) for _ in array.shape]
    inside = rest >= 0
    for axis in sorted(range(len(index)), key=lambda axis: -array.steps[axis]):
        if array.steps[axis] > 0 and array.shape[axis] > 1:
            index[axis], rest = np.divmod(rest, array.steps[axis])
        inside &= index[axis] < array.shape[axis]
    return tuple(axis[inside & (rest == 0)] for axis in index)


def _by_rows(
    spec: Exercise, sampled: Sampled, inputs: dict[str, Any], result: Array, index: Index
) -> tuple[Index, np.ndarray | None]:
    """Return the elements in a few rows, and what `expected` gives for them."""
    split = [inputs[name].shape for name in sampled.rows]
    row_size = max(math.prod(shape[1:]) for shape in (*split, result.shape))
    others = (np.size(value) for name, value in inputs.items() if name not in sampled.rows)
    if result.shape[0] != split[0][0] or max([row_size, *others]) > MAX_OPERAND_ELEMENTS:
        return index, None
    rows = _spread(np.unique(index[0]), max(MAX_ROW_ELEMENTS // row_size, 1))
    few = inputs | {name: inputs[name][rows] for name in sampled.rows}
    expected = spec.results_for(sampled.case, few).get(result.name)
    if expected is None or expected.shape != (rows.size, *result.shape[1:]):
        return index, None
    kept = np.isin(index[0], rows)
    index = tuple(axis[kept] for axis in index)
    return index, expected[rows.searchsorted(index[0]), *index[1:]]
