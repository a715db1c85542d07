"""Infers the strides that a kernel assumes, from the outputs that one input element affects.

Kernels pair up axes: element `[b, i, k]` of an input affects outputs `[b, i, :]`. If that holds
when an array is indexed as contiguous, and not under its real strides, the strides were ignored.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpulearn.emulator.lanes import Indices

MAX_STENCIL = 7  # outputs along one axis that may surround the affected position


@dataclass(frozen=True)
class Pairing:
    """The input axes whose index reappears in the affected outputs.

    `size` is the product of their extents. `in_order` counts those that keep their position, and
    `is_complete` says that the outputs span every other axis from end to end.
    """

    axes: frozenset[int]
    size: int
    in_order: int
    is_complete: bool

    def is_better_than(self, other: Pairing, *, by_order: bool) -> bool:
        """`by_order` lets the positions of axes decide between equal extents."""
        if not self.axes:
            return False
        if self.axes > other.axes:
            return True
        if self.is_complete and (not other.is_complete or self.size > other.size):
            return True
        return by_order and self.size == other.size and self.in_order > other.in_order


def _groups(shape: Sequence[int], index: Mapping[int, int]) -> Iterator[tuple[range, int, int]]:
    """Yield each run of adjacent axes with known indices as one axis: its extent and its index."""
    for first, end in itertools.combinations(range(len(shape) + 1), 2):
        axes, extents = range(first, end), shape[first:end]
        if all(axis in index for axis in axes) and extents[0] > 1 and extents[-1] > 1:
            flat = np.ravel_multi_index([index[axis] for axis in axes], extents)
            yield axes, math.prod(extents), int(flat)


def pair_axes(
    shape: Sequence[int],
    index: Sequence[int],
    output_shape: Sequence[int],
    affected: Sequence[Indices],
) -> Pairing:
    """Pair the axes of an input element with those of the outputs that it affected."""
    fixed, is_complete = {}, True
    for axis, (extent, indices) in enumerate(zip(output_shape, affected, strict=True)):
        low, high = int(indices.min()), int(indices.max())
        if low == high or (high - low < min(MAX_STENCIL, extent // 2) and (low + high) % 2 == 0):
            fixed[axis] = (low + high) // 2
        else:
            is_complete &= high - low + 1 == extent
    axes, in_order = set[int](), 0
    for own, *place in _groups(shape, dict(enumerate(index))):
        for theirs, *other in _groups(output_shape, fixed):
            if place == other:
                axes.update(axis for axis in own if shape[axis] > 1)
                shifts = 0, len(output_shape) - len(shape)
                in_order += len(own) == len(theirs) == 1 and theirs[0] - own[0] in shifts
    return Pairing(frozenset(axes), math.prod(shape[a] for a in axes), in_order, is_complete)
