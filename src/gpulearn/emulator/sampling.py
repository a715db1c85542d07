"""Chooses a sample of a launch's blocks, and tracks the values that a sample cannot know.

A value is unknown if a block that did not run could have written it.
"""

from __future__ import annotations

import itertools
import math
import random
from dataclasses import dataclass

import numpy as np

from gpulearn.emulator.events import Site, TaintSource, Use
from gpulearn.emulator.lanes import ActiveMask
from gpulearn.emulator.launch import Dim3
from gpulearn.emulator.taint import Taint, TaintTracker
from gpulearn.findings import Finding

UNKNOWN = np.iinfo(np.int64).max  # a label that wins over every other when taint merges


class InconclusiveError(Exception):
    """Raised when a sample cannot go on, which is no fault of the kernel. The message says why."""


@dataclass(frozen=True)
class Unknown(TaintSource):
    """Loaded values that may differ from those of the whole launch."""

    @classmethod
    def everywhere(cls, cells: int) -> Unknown:
        """Return a source that marks every cell as unknown."""
        return cls(np.ones(cells, bool), _never_reported)


def _never_reported(index: int) -> Finding:
    raise AssertionError("an unknown value is no mistake")


def choose_blocks(grid: Dim3, count: int) -> tuple[int, ...]:
    """Return the grid's corners, its last two blocks, and seeded random ones up to `count`."""
    blocks = math.prod(grid)
    if blocks <= count:
        return tuple(range(max(blocks, 1)))
    corners = itertools.product(*((0, extent - 1) for extent in grid))
    chosen = {x + grid[0] * (y + grid[1] * z) for x, y, z in corners} | {blocks - 2}
    generator = random.Random(blocks)
    while len(chosen) < count:
        chosen.add(generator.randrange(blocks))
    return tuple(sorted(chosen))


class SampleTaintTracker(TaintTracker):
    """Tracks unknown values too. One that decides an address or a branch ends the sample."""

    def label(self, source: TaintSource | None, site: Site) -> Taint:
        """Return the labels for a source. All unknown values share one."""
        if isinstance(source, Unknown):
            return np.where(source.which, UNKNOWN, 0)
        return super().label(source, site)

    def use(self, taint: Taint, group: ActiveMask, site: Site, how: Use) -> None:
        """Allow an unknown value to be stored, and end the sample at any other use."""
        if taint is not None and (group.pick(taint) == UNKNOWN).any():
            if how != Use.STORE:
                raise InconclusiveError("depends on blocks or iterations that did not run")
            taint = np.where(taint == UNKNOWN, 0, taint)
        super().use(taint, group, site, how)
