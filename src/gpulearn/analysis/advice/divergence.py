"""`divergence`: a branch spreads work over more warps than its threads would fill."""

from __future__ import annotations

import re
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpulearn.analysis.traffic import Traffic
from gpulearn.emulator.events import Observer, Site, Tally
from gpulearn.emulator.lanes import Group
from gpulearn.emulator.launch import WARP, Launch
from gpulearn.findings import Finding

SHARE = 0.25  # of the launch's instructions, weighted by cost, that regrouping would save
SOLO_SHARE = 0.75  # one lane may finish a warp's work, but should not do this much of it
LIGHT = 40  # instructions, by the same weights: a few accesses to memory
# A library's function may branch too, on a line of the user's that does not.
_BRANCHES = re.compile(r"\b(if|elif|else|for|while|do|switch|case|break|continue|return)\b|\?")
_LOOPS = re.compile(r"\b(for|while)\b")
HINT = (
    "A warp runs each side of a branch in turn, and a loop until its last thread is done, while "
    "its other lanes idle. Arrange the work so that neighbouring threads take the same path."
)


@dataclass
class _Waste:
    """For one run of instructions, over all the times that it ran for part of the lanes."""

    cause: Site
    spare_warps: int = 0
    warps: int = 0
    lanes: int = 0
    is_patterned: bool = True  # every warp has the same lanes at work, so the index decides
    has_company: bool = False  # false for `if lane == 0`, which is how a warp does a thing once


class Divergence(Observer):
    """`if thread < n` wastes nothing by this measure, and `if thread % 2` half of both sides."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._wastes: dict[Tally, _Waste] = {}
        # For each group, the branch that split it off, and the warps that were spare before that.
        self._causes = weakref.WeakKeyDictionary[Group, tuple[Site, int]]()
        self._cause: tuple[Site, int] | None = None  # of the group that is running
        self._latest: tuple[Group | None, int, bool, bool] = None, 0, False, False

    def on_branch(self, site: Site, taken: Group, not_taken: Group) -> None:
        if site.in_library or (site.location and not _BRANCHES.search(site.location.text)):
            return
        if ((taken.warp_bits != 0) & (not_taken.warp_bits != 0)).any():
            if site.ends_threads and not _is_loop(site) and self._is_an_edge(taken, not_taken):
                return
            before = self._cause[1] if self._cause else self._spread(taken.union(not_taken))[0]
            self._causes[taken] = self._causes[not_taken] = site, before
            if site.ends_threads:  # those that go on may be known by another group from here
                self._cause = site, before

    def _is_an_edge(self, *sides: Group) -> bool:
        """A guard at the edge of the data leaves one unbroken run in each row of a block."""
        launch = self._launch
        for side in sides:
            threads = side.mask.reshape(-1, launch.block_lanes)[:, : launch.block_threads]
            rows = threads.reshape(-1, launch.block[0])
            if ((rows[:, 1:] > rows[:, :-1]).sum(axis=1) + rows[:, 0]).max() <= 1:
                return True
        return False

    def on_run(self, tally: Tally, group: Group) -> None:
        if group.count == group.warps * WARP:
            self._cause = None
        elif tally.cost:  # a predicated instruction has been counted with its block
            self._cause = cause = self._causes.get(group, self._cause)
            if cause:
                waste = self._wastes.get(tally) or self._wastes.setdefault(tally, _Waste(cause[0]))
                spare, has_company, is_patterned = self._spread(group)
                waste.spare_warps += max(spare - cause[1], 0)
                waste.warps += group.warps
                waste.lanes += group.count
                waste.has_company |= has_company
                waste.is_patterned &= is_patterned

    def _spread(self, group: Group) -> tuple[int, bool, bool]:
        if self._latest[0] is not group:
            lanes = np.bitwise_count(group.warp_bits).reshape(-1, self._launch.block_lanes // WARP)
            fewest = int((-(-lanes.sum(axis=1, dtype=np.int64) // WARP)).sum())
            alike = np.count_nonzero(group.warp_bits == group.warp_bits.max()) == group.warps
            self._latest = group, group.warps - fewest, group.count > group.warps, bool(alike)
        return self._latest[1:]

    def advice(self, traffic: Traffic) -> Iterator[Finding]:
        if self._launch.kernel.language == "triton":  # its threads are the compiler's business
            return
        wasted, warps, lanes = Counter[Site](), Counter[Site](), Counter[Site]()
        total = sum(tally.cost * count for tally, _, count in traffic.runs())
        weights, solo = Counter[Site](), Counter[Site]()
        for tally, waste in self._wastes.items():
            weights[waste.cause] += tally.cost
            solo[waste.cause] += tally.cost * waste.warps * (not waste.has_company)
        for tally, waste in self._wastes.items():
            is_serial = solo[waste.cause] >= SOLO_SHARE * total
            if (waste.has_company or is_serial) and (
                weights[waste.cause] > LIGHT or _is_avoidable(waste)
            ):
                wasted[waste.cause] += tally.cost * waste.spare_warps
                warps[waste.cause] += tally.cost * waste.warps
                lanes[waste.cause] += tally.cost * waste.lanes
        if not wasted or wasted.total() < SHARE * total:
            return
        site = wasted.most_common(1)[0][0]
        message = (
            f"a branch in {self._launch.kernel.name} splits its warps, and "
            f"{wasted.total() / total:.0%} of their work goes to idle lanes"
        )
        note = f"after it, {lanes[site] / warps[site]:.0f} of 32 lanes are at work"
        yield Finding("divergence", message, site.at(note), HINT, "advice")


def _is_loop(site: Site) -> bool:
    return bool(site.location and _LOOPS.search(site.location.text))


def _is_avoidable(waste: _Waste) -> bool:
    """Of a light branch. One that swaps a pair, as in a sort, is as good as such code gets."""
    return _is_loop(waste.cause) or (waste.is_patterned and waste.lanes <= waste.warps * WARP // 4)
