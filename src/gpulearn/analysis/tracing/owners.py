"""The lowest and highest thread at each element of one allocation, while a launch runs."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpulearn.analysis.tracing.grids import NOBODY
from gpulearn.emulator.lanes import Indices, Lanes
from gpulearn.emulator.launch import Array
from gpulearn.emulator.regions import Region

MOST_STRAYS = 1 << 15  # accesses, that are remembered with their threads
Strays = dict[int, tuple[int, int]]  # the lowest and highest thread, by index
_TOP = np.iinfo(np.int32).max


class Owners:
    """The tables have an entry for every `unit` bytes. Zero stands for no thread."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.arrays = region.arrays or (Array(f"{region.space} memory", (), 4),)
        steps = [n for it in self.arrays for n in (it.itemsize, self.start(it), *it.strides)]
        self.unit = math.gcd(*steps) or 1
        self.lowest = np.zeros(region.size // self.unit + 16, np.int32)  # counts down from _TOP
        self.highest = np.zeros(self.lowest.size, np.int32)
        self.strays: dict[Array, Strays] = defaultdict(dict)
        self._room = MOST_STRAYS
        self.stray_counts: dict[Array, tuple[int, int, int]] = {}

    def start(self, array: Array) -> int:
        return array.address - self.region.address if array.address else 0

    def add(self, offsets: Indices, threads: Indices, width: int) -> None:
        first, who = offsets // self.unit, threads.astype(np.int32)
        for more in range(max(width // self.unit, 1)):
            np.maximum.at(self.lowest, first + more, _TOP - who)
            np.maximum.at(self.highest, first + more, who + 1)

    def add_strays(self, offsets: Indices, threads: Indices, width: int) -> None:
        array = self.region.array_at(int(offsets[0])) or self.arrays[0]
        each = max(width // array.itemsize, 1)
        offsets = (offsets[:, None] + array.itemsize * np.arange(each)).ravel()
        outside = (offsets < 0) | (offsets + array.itemsize > self.region.size)
        self._note(array, offsets[outside], threads.repeat(each)[outside])

    def add_view_strays(self, array: Array, *, behind_too: bool) -> None:
        """What lies beyond a view is outside it, though the memory is there."""
        if (layout := self._layout(array)) is None:
            return
        low, high = layout[2]
        touched = np.flatnonzero(self.highest[: low // self.unit * behind_too])
        end = (high + array.itemsize) // self.unit
        touched = np.concatenate([touched, end + np.flatnonzero(self.highest[end:])])
        self._note(array, touched * self.unit, _TOP - self.lowest[touched])

    def _note(self, array: Array, offsets: Indices, who: Lanes) -> None:
        if not offsets.size:
            return
        step = array.strides[0] if len(array.strides) == 1 else 0
        indices = (offsets - self.start(array)) // (step or array.itemsize)
        count, low, high = self.stray_counts.get(array, (0, int(indices[0]), int(indices[0])))
        low, high = min(low, int(indices.min())), max(high, int(indices.max()))
        self.stray_counts[array] = count + indices.size, low, high
        known, room = self.strays[array], slice(max(self._room, 0))
        self._room -= indices.size
        for index, thread in zip(indices[room].tolist(), who[room].tolist(), strict=True):
            first, last = known.get(index, (thread, thread))
            known[index] = min(first, thread), max(last, thread)

    def shape(self, array: Array) -> tuple[int, ...]:
        """A bare pointer, or dynamic shared memory, runs to the end of its memory."""
        return array.shape or (max(self.region.size - self.start(array), 0) // array.itemsize,)

    def _layout(self, array: Array) -> tuple[tuple[int, ...], list[int], tuple[int, int]] | None:
        """Shape, strides, and the offsets of its ends. None if it is empty, or claims too much."""
        shape, start = self.shape(array), self.start(array)
        strides = array.strides or [
            array.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))
        ]
        if len(strides) != len(shape) or min(shape) < 1:
            return None
        shape = tuple(n if step else 1 for n, step in zip(shape, strides, strict=True))  # expanded
        ends = [(n - 1) * step for n, step in zip(shape, strides, strict=True)]
        low, high = (start + sum(pick(end, 0) for end in ends) for pick in (min, max))
        if low < 0 or high >= self.region.size or math.prod(shape) > 4 * self.lowest.size:
            return None
        return shape, list(strides), (low, high)

    def seen_as(self, array: Array) -> tuple[Lanes, Lanes] | None:
        """Both tables in the array's own shape."""
        if (layout := self._layout(array)) is None:
            return None
        (shape, strides, _), start = layout, self.start(array)
        steps = [step // self.unit * self.lowest.itemsize for step in strides]
        lowest, highest = (
            as_strided(table[start // self.unit :], shape, steps)
            for table in (self.lowest, self.highest)
        )
        return np.where(lowest > 0, _TOP - lowest, NOBODY), highest - 1
