"""Which bytes of an allocation belong to the arguments that view it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpulearn.emulator.lanes import Indices, Mask
from gpulearn.emulator.launch import Array
from gpulearn.emulator.regions import Region

MAX_GAP_BYTES = 1 << 30  # in a larger allocation, only a strided view's ends are checked


@dataclass(frozen=True)
class Extent:
    """From `start` to `end`, less the `gaps` that strided views leave, which has a flag a byte."""

    start: int
    end: int
    gaps: Mask | None

    def outside(self, starts: Indices, width: int = 1) -> Mask:
        """Whether any byte of each access is. A wide one may start inside."""
        beyond: Mask = (starts < self.start) | (starts > self.end - width)
        if self.gaps is not None:
            beyond |= sliding_window_view(self.gaps, width)[starts].any(axis=1)
        return beyond

    def first_outside(self, start: int, width: int) -> int:
        return start + int(np.argmax(self.outside(np.arange(start, start + width), 1)))


def extent_of(region: Region, language: str) -> Extent | None:
    """None if any byte may be used. A bare pointer may look behind it, as a stencil does."""
    arrays = region.arrays
    if region.space != "global" or not arrays or any(it.symbol or 0 in it.shape for it in arrays):
        return None
    if not all(array.shape for array in arrays):
        return None
    spans = [_span(array, array.address - region.address) for array in arrays]
    start, end = min(it[0] for it in spans), max(it[1] for it in spans)
    sizes = [math.prod(array.shape) * array.itemsize for array in arrays]
    if start < 0 or end > region.size:
        return None
    gaps = None
    is_strided = max(sizes) < end - start and any(array.strides for array in arrays)
    if is_strided and region.size <= MAX_GAP_BYTES:
        gaps = np.zeros(region.size, bool)
        gaps[start:end] = True
        for array in arrays:
            strides = (*array.steps, 1)
            shape, offset = (*array.shape, array.itemsize), array.address - region.address
            np.ndarray(shape, bool, gaps, offset, strides)[...] = False
    start = start if language == "numba" else 0
    return None if (start, end) == (0, region.size) and gaps is None else Extent(start, end, gaps)


def _span(array: Array, start: int) -> tuple[int, int]:
    reaches = [(n - 1) * step for n, step in zip(array.shape, array.steps, strict=True)]
    back, forward = sum(it for it in reaches if it < 0), sum(it for it in reaches if it > 0)
    return start + back, start + forward + array.itemsize
