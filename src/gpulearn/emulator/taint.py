"""Follows values from racing or uninitialized reads to a store, an address or a branch.

A taint label is a positive integer that identifies one suspect cell of one access, and 0 is a clean
value. Only tainted registers have an entry, so a clean run pays one empty-dict test.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from gpulearn.emulator.events import Observer, Site, TaintSource, Use
from gpulearn.emulator.lanes import ActiveMask, Lanes

Taint = Lanes | None

MAX_CELLS = 1 << 22  # that get labels of their own, so that a long loop stays small
_CEILING = 1 << 62


def merge(taints: Iterable[Taint]) -> Taint:
    """Return the taint of a value computed from several. The earliest source is kept."""
    present = [taint for taint in taints if taint is not None]
    return functools.reduce(np.maximum, present) if present else None


class TaintTracker:
    """Assigns taint labels, and reports the source of each one that is used."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self.registers: dict[int, Lanes] = {}
        self._observers = observers
        self._sources: list[tuple[TaintSource, Site]] = []
        self._bounds: list[int] = [0]
        self._examples: dict[Site, int] = {}
        self._reported: set[Site] = set()

    def label(self, source: TaintSource | None, site: Site) -> Taint:
        """Return the labels for a source's values.

        Labels count down from a ceiling, so the maximum of two is the earlier, and the likelier
        cause.
        """
        if source is None or site in self._reported:
            return None
        first = self._bounds[-1]
        if first > MAX_CELLS and site in self._examples:  # an earlier thread stands in for these
            return np.where(source.which, self._examples[site], 0)
        self._examples[site] = _CEILING - first - int(np.argmax(source.which))
        self._sources.append((source, site))
        self._bounds.append(first + source.which.size)
        return np.where(source.which, _CEILING - first - np.arange(source.which.size), 0)

    def use(self, taint: Taint, group: ActiveMask, site: Site, how: Use) -> None:
        """Report the source of any taint that these lanes use, once for each instruction."""
        if taint is None:
            return
        used = group.pick(taint)
        numbers = _CEILING - used[used != 0]
        if not numbers.size:
            return
        owners = np.searchsorted(self._bounds, numbers, side="right") - 1
        indices, firsts = np.unique(owners, return_index=True)
        for index, number in zip(indices, numbers[firsts], strict=True):
            source, origin = self._sources[index]
            if origin not in self._reported:
                self._reported.add(origin)
                finding = source.explain(int(number) - self._bounds[index])
                for observer in self._observers:
                    observer.on_use(finding, site, how)
