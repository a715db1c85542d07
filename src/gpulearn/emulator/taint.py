"""Follows values in doubt through registers and memory, to where they are used.

A mark is a positive integer that names one doubtful cell of one access; 0 is a clean value. Only
registers that hold a mark have an entry here, so a run without doubts pays one empty-dict test.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from gpulearn.emulator.events import Doubt, Observer, Site
from gpulearn.emulator.lanes import Group, Lanes

Marks = Lanes | None

MAX_CELLS = 1 << 22  # whose doubts are kept one by one, so that a long loop stays small
_CEILING = 1 << 62


def merge(all_marks: Iterable[Marks]) -> Marks:
    """The marks of a value computed from several. The earliest doubt is the likeliest cause."""
    present = [marks for marks in all_marks if marks is not None]
    return functools.reduce(np.maximum, present) if present else None


class Shadows:
    def __init__(self, observers: Sequence[Observer]) -> None:
        self.registers: dict[int, Lanes] = {}
        self._observers = observers
        self._doubts: list[tuple[Doubt, Site]] = []
        self._bounds: list[int] = [0]
        self._examples: dict[Site, int] = {}
        self._reported: set[Site] = set()

    def mark(self, doubt: Doubt | None, site: Site) -> Marks:
        """Marks count down from a ceiling, so that the maximum of two is the earlier."""
        if doubt is None or site in self._reported:
            return None
        first = self._bounds[-1]
        if first > MAX_CELLS and site in self._examples:  # an earlier thread stands in for these
            return np.where(doubt.which, self._examples[site], 0)
        self._examples[site] = _CEILING - first - int(np.argmax(doubt.which))
        self._doubts.append((doubt, site))
        self._bounds.append(first + doubt.which.size)
        return np.where(doubt.which, _CEILING - first - np.arange(doubt.which.size), 0)

    def use(self, marks: Marks, group: Group, site: Site, how: str) -> None:
        if marks is None:
            return
        used = group.pick(marks)
        numbers = _CEILING - used[used != 0]
        if not numbers.size:
            return
        owners = np.searchsorted(self._bounds, numbers, side="right") - 1
        indices, firsts = np.unique(owners, return_index=True)
        for index, number in zip(indices, numbers[firsts], strict=True):
            doubt, origin = self._doubts[index]
            if origin not in self._reported:
                self._reported.add(origin)
                finding = doubt.explain(int(number) - self._bounds[index])
                for observer in self._observers:
                    observer.on_use(finding, site, how)
