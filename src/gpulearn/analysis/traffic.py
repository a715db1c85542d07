"""Counts what a kernel does, and its memory traffic the way Nsight Compute does."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpulearn.emulator.events import Access, AccessKind, Observer, Site, Tally
from gpulearn.emulator.lanes import Group, Indices
from gpulearn.emulator.launch import WARP
from gpulearn.findings import Location

SECTOR = 32
BANKS = 32
IDLE = -1

# The counters that every launch reports, if only as zero.
HEADLINE = (
    "global_load_sectors",
    "global_store_sectors",
    "shared_load_wavefronts",
    "shared_store_wavefronts",
)
# Counters for which two launches together take the larger value, not the sum.
PEAKS = ("busiest_thread_accesses",)


def accumulate(total: Counter[str], more: dict[str, int]) -> None:
    for name, value in more.items():
        total[name] = max(total[name], value) if name in PEAKS else total[name] + value


def by_warp(group: Group, values: Indices) -> Indices:
    """A row for each warp that takes part, with IDLE for the lanes that do not."""
    if group.count == group.warps * WARP:
        return values.reshape(-1, WARP)
    rows = np.full(group.mask.size, IDLE)
    rows[group.lanes] = values
    return rows.reshape(-1, WARP)[group.warp_bits != 0]


def _distinct(rows: Indices) -> tuple[Indices, Indices]:
    """The row and the value of each distinct value in each row."""
    ordered = np.sort(rows, axis=1)
    fresh = ordered != IDLE
    fresh[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    places = np.flatnonzero(fresh)
    return places // rows.shape[1], ordered.ravel()[places]


def sectors(group: Group, starts: Indices) -> int:
    """A warp's request moves each 32-byte sector that any of its lanes touches."""
    return _distinct(by_warp(group, starts // SECTOR))[0].size


def fewest_sectors(group: Group, starts: Indices, width: int) -> int:
    """If the bytes that each warp asks for lay side by side, and began at the start of a sector."""
    elements = np.bincount(_distinct(by_warp(group, starts // width))[0])
    return int((-(-elements * width // SECTOR)).sum())


def _sectors_and_fewest(group: Group, starts: Indices, width: int) -> tuple[int, int]:
    if group.count == group.warps * WARP:
        rows = starts.reshape(-1, WARP)
        if (rows[:, 1:] - rows[:, :-1] == width).all():  # the usual case needs no sort
            fewest = group.warps * width * WARP // SECTOR
            return fewest + int(np.count_nonzero(rows[:, 0] % SECTOR)), fewest
    return sectors(group, starts), fewest_sectors(group, starts, width)


def wavefronts(group: Group, starts: Indices, width: int) -> int:
    """A wavefront serves one 4-byte word from each bank, to any number of lanes.

    Accesses of 8 and 16 bytes are served a half and a quarter of a warp at a time, or twice as many
    lanes when neighbouring lanes ask for the same address in pairs.
    """
    return _wavefronts_and_fewest(group, starts, width)[0]


def _wavefronts_and_fewest(group: Group, starts: Indices, width: int) -> tuple[int, int]:
    unit = max(width, 4)
    rows = by_warp(group, starts // unit)
    if unit == 4:
        return _deepest_banks(rows, BANKS)
    lanes = np.arange(WARP)
    paired = np.zeros(len(rows), bool)
    for partner in (rows[:, lanes ^ 1], rows[:, lanes ^ 2]):
        paired |= ((rows == partner) | (rows == IDLE) | (partner == IDLE)).all(axis=1)
    phase = BANKS * 4 // unit
    alone = _deepest_banks(rows[~paired].reshape(-1, phase), phase)
    together = _deepest_banks(rows[paired].reshape(-1, 2 * phase), phase)
    return alone[0] + together[0], alone[1] + together[1]


def _deepest_banks(rows: Indices, banks: int) -> tuple[int, int]:
    """The wavefronts that the rows take, and what they would take with no conflict."""
    row, word = _distinct(rows)
    depths = np.bincount(row * banks + word % banks, minlength=len(rows) * banks)
    deepest = depths.reshape(-1, banks).max(axis=1, initial=0)
    return int(deepest.sum()), int(np.count_nonzero(deepest))


class Traffic(Observer):
    """`examples` keeps each instruction's first access, and `worst` its most wasteful one."""

    def __init__(self) -> None:
        self.by_site: dict[Site, Counter[str]] = defaultdict(Counter)
        self.examples: dict[Site, Access] = {}
        self.worst: dict[Site, tuple[float, Access]] = {}
        self._counters: Counter[str] = Counter()
        self._runs: dict[Tally, list[int]] = defaultdict(lambda: [0, 0])
        self._thread_accesses: Indices = np.zeros(1, np.int64)

    def on_batch(self, first_thread: int, lanes: int) -> None:
        self._note_busiest()
        self._thread_accesses = np.zeros(lanes, np.int64)

    def _note_busiest(self) -> None:
        accumulate(self._counters, {"busiest_thread_accesses": int(self._thread_accesses.max())})

    def on_run(self, tally: Tally, group: Group) -> None:
        totals = self._runs[tally]
        totals[0] += group.count
        totals[1] += group.warps

    def on_branch(self, site: Site, taken: Group, not_taken: Group) -> None:
        split = np.count_nonzero((taken.warp_bits != 0) & (not_taken.warp_bits != 0))
        self.by_site[site]["divergent_branches"] += int(split)

    def on_access(self, access: Access) -> None:
        transfer, group, space = access.transfer, access.group, access.region.space
        if transfer.asynchronous:  # the card counts these apart from stores
            return
        counters, names = (
            self.by_site[transfer.site],
            counter_names(space, transfer.kind, transfer.width),
        )
        self.examples.setdefault(transfer.site, access)
        if space == "global":
            self._thread_accesses += group.mask
        if transfer.kind == "atomic":
            counters[f"{space}_atomics"] += group.count
        else:
            counters[names.requests] += group.warps
            counters[names.requests_of_width] += group.warps
            counters[names.bytes] += group.count * transfer.width
        if space == "global" or (space == "shared" and transfer.kind != "atomic"):
            # Moving every address by whole sectors, or whole words, leaves the count as it was.
            key = (space, transfer.width, access.shift % (SECTOR if space == "global" else 4))
            if key not in access.memo:
                measure = _sectors_and_fewest if space == "global" else _wavefronts_and_fewest
                access.memo[key] = measure(group, access.starts, transfer.width)
            count, fewest = access.memo[key]
            counters[names.cost] += count
            counters[names.fewest] += fewest
            if count > fewest * self.worst.get(transfer.site, (1.0,))[0]:
                self.worst[transfer.site] = count / fewest, access

    def runs(self) -> Iterator[tuple[Tally, int, int]]:
        """Each run of instructions, with the lanes and the warps that went through it."""
        return ((tally, lanes, warps) for tally, (lanes, warps) in self._runs.items())

    def totals(self) -> Counter[str]:
        self._note_busiest()
        counters = Counter(dict.fromkeys(HEADLINE, 0) | self._counters)
        for by_site in self.by_site.values():
            counters.update(by_site)
        for tally, lanes, warps in self.runs():
            _add_tally(counters, tally, lanes, warps)
        return counters

    def by_line(self) -> dict[Location, Counter[str]]:
        lines: dict[Location, Counter[str]] = defaultdict(Counter)
        for site, counters in self.by_site.items():
            if site.location:
                lines[site.location].update(counters)
        for whole, lanes, warps in self.runs():
            for place, tally in whole.by_line.items():
                if place:
                    _add_tally(lines[place], tally, lanes, warps)
        return dict(lines)


def _add_tally(counters: Counter[str], tally: Tally, lanes: int, warps: int) -> None:
    for name, each in tally.per_lane.items():
        counters[name] += each * lanes
    for name, each in tally.per_warp.items():
        counters[name] += each * warps


class CounterNames(NamedTuple):
    requests: str
    requests_of_width: str
    bytes: str
    cost: str
    fewest: str


@functools.cache
def counter_names(space: str, kind: AccessKind, width: int) -> CounterNames:
    name = f"{space}_{({'read': 'load', 'write': 'store', 'atomic': 'atomic'})[kind]}"
    unit = "sectors" if space == "global" else "wavefronts"
    requests = f"{name}_requests"
    return CounterNames(
        requests, f"{requests}_{width}B", f"{name}_bytes", f"{name}_{unit}", f"{name}_fewest_{unit}"
    )
