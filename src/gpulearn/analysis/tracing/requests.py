"""Samples of the addresses that warps asked for, from each line that uses memory."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from gpulearn.analysis.machine_accesses import MachineAccesses
from gpulearn.analysis.traffic import IDLE
from gpulearn.emulator.events import Access, AccessKind, Observer
from gpulearn.emulator.lanes import Indices
from gpulearn.emulator.launch import WARP, Kernel
from gpulearn.emulator.regions import Region
from gpulearn.findings import Location

MOST_LINES = 96
FIRST_TURNS = 16  # of a line are sampled, and then those whose number is a power of two
FIRST_WARPS, LATER_WARPS = 32, 2  # in a line's first turn, and in each later one


@dataclass
class Requests:
    """One line's accesses of one kind and width, to one array. It made `count` in all.

    Each sample is a warp's number, and a byte offset or IDLE for each lane. `region` has no data,
    and serves to name elements.
    """

    location: Location | None
    kind: AccessKind
    width: int
    region: Region
    count: int = 0
    turns: int = 0
    samples: list[tuple[int, Indices]] = field(default_factory=list)
    is_merged: bool = False  # ptxas made one wide access of several in the PTX


class Sampler(Observer):
    def __init__(self, kernel: Kernel) -> None:
        self._machine = MachineAccesses(kernel)
        self._counts: dict[object, Fraction] = defaultdict(Fraction)
        self._lines: dict[object, Requests] = {}
        self._first_warp = 0

    def on_batch(self, first_thread: int, lanes: int) -> None:
        self._first_warp = first_thread // WARP

    def on_access(self, access: Access) -> None:
        transfer, region = access.transfer, access.region
        is_counted = not transfer.asynchronous and transfer.kind != "atomic"
        if region.space != "global" and not (region.space == "shared" and is_counted):
            return
        for made, share in self._machine.of(access):
            self._add(made, share, is_merged=made.transfer.width > transfer.width)

    def _add(self, access: Access, share: Fraction, *, is_merged: bool) -> None:
        transfer, region = access.transfer, access.region
        key = (transfer.site.location, transfer.kind, transfer.width, region.address)
        if key not in self._lines:
            if len(self._lines) == MOST_LINES:
                return
            nothing = np.empty(0, np.uint8)
            names = Region(region.space, region.address, nothing, region.size, 1, region.arrays)
            self._lines[key] = Requests(*key[:3], names, is_merged=is_merged)
        line = self._lines[key]
        self._counts[key] += share * access.group.warps
        line.turns += 1
        if line.turns <= FIRST_TURNS or line.turns.bit_count() == 1:
            self._sample(line, access, FIRST_WARPS if line.turns == 1 else LATER_WARPS)

    def _sample(self, line: Requests, access: Access, most: int) -> None:
        group, stride = access.group, access.region.stride
        warps = np.flatnonzero(group.warp_bits)[:most]
        lanes = group.lanes[: np.searchsorted(group.lanes, (warps[-1] + 1) * WARP)]
        starts = access.starts[: lanes.size]
        rows = np.full((warps.size, WARP), IDLE)
        rows[np.searchsorted(warps, lanes // WARP), lanes % WARP] = (
            starts % stride if stride else starts
        )
        line.samples += zip((warps + self._first_warp).tolist(), rows, strict=True)

    def finish(self) -> list[Requests]:
        return [
            replace(line, count=math.ceil(self._counts[key])) for key, line in self._lines.items()
        ]
