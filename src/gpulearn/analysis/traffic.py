"""Counts what a kernel does, and its memory traffic the way Nsight Compute does."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from gpulearn.emulator.events import Access, Observer, Site, Tally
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


def _by_warp(group: Group, values: Indices) -> Indices:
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
    return _distinct(_by_warp(group, starts // SECTOR))[0].size


def wavefronts(group: Group, starts: Indices, width: int) -> int:
    """A wavefront serves one 4-byte word from each bank, to any number of lanes.

    Accesses of 8 and 16 bytes are served a half and a quarter of a warp at a time, or twice as many
    lanes when neighbouring lanes ask for the same address in pairs.
    """
    unit = max(width, 4)
    rows = _by_warp(group, starts // unit)
    if unit == 4:
        return _deepest_banks(rows, BANKS)
    lanes = np.arange(WARP)
    paired = np.zeros(len(rows), bool)
    for partner in (rows[:, lanes ^ 1], rows[:, lanes ^ 2]):
        paired |= ((rows == partner) | (rows == IDLE) | (partner == IDLE)).all(axis=1)
    phase = BANKS * 4 // unit
    alone, together = rows[~paired].reshape(-1, phase), rows[paired].reshape(-1, 2 * phase)
    return _deepest_banks(alone, phase) + _deepest_banks(together, phase)


def _deepest_banks(rows: Indices, banks: int) -> int:
    row, word = _distinct(rows)
    depths = np.bincount(row * banks + word % banks, minlength=len(rows) * banks)
    return int(depths.reshape(-1, banks).max(axis=1, initial=0).sum())


class Traffic(Observer):
    def __init__(self) -> None:
        self._counters: Counter[str] = Counter()
        self._by_site: dict[Site, Counter[str]] = defaultdict(Counter)
        self._runs: dict[int, tuple[Tally, list[int]]] = {}
        self._thread_accesses: Indices = np.zeros(1, np.int64)

    def on_batch(self, first_thread: int, lanes: int) -> None:
        self._note_busiest()
        self._thread_accesses = np.zeros(lanes, np.int64)

    def _note_busiest(self) -> None:
        accumulate(self._counters, {"busiest_thread_accesses": int(self._thread_accesses.max())})

    def on_run(self, tally: Tally, group: Group) -> None:
        _, totals = self._runs.setdefault(id(tally), (tally, [0, 0]))
        totals[0] += group.count
        totals[1] += group.warps

    def on_branch(self, site: Site, taken: Group, not_taken: Group) -> None:
        split = np.count_nonzero((taken.warp_bits != 0) & (not_taken.warp_bits != 0))
        self._by_site[site]["divergent_branches"] += int(split)

    def on_access(self, access: Access) -> None:
        transfer, group, space = access.transfer, access.group, access.region.space
        counters = self._by_site[transfer.site]
        if space == "global":
            self._thread_accesses += group.mask
        if transfer.kind == "atomic":
            counters[f"{space}_atomics"] += group.count
            return
        if transfer.asynchronous:  # the card counts these apart from stores
            return
        name = f"{space}_{'load' if transfer.kind == 'read' else 'store'}"
        counters[f"{name}_requests"] += group.warps
        counters[f"{name}_requests_{transfer.width}B"] += group.warps
        counters[f"{name}_bytes"] += group.count * transfer.width
        # Moving every address by whole sectors, or whole words, leaves the count as it was.
        if space == "global":
            key = ("sectors", access.shift % SECTOR)
            if key not in access.memo:
                access.memo[key] = sectors(group, access.starts)
            counters[f"{name}_sectors"] += access.memo[key]
        elif space == "shared":
            key = (f"wavefronts of {transfer.width}", access.shift % 4)
            if key not in access.memo:
                access.memo[key] = wavefronts(group, access.starts, transfer.width)
            counters[f"{name}_wavefronts"] += access.memo[key]

    def totals(self) -> Counter[str]:
        self._note_busiest()
        counters = Counter(dict.fromkeys(HEADLINE, 0) | self._counters)
        for by_site in self._by_site.values():
            counters.update(by_site)
        for tally, (lanes, warps) in self._runs.values():
            counters.update({name: each * lanes for name, each in tally.per_lane.items()})
            counters.update({name: each * warps for name, each in tally.per_warp.items()})
        return counters

    def by_line(self) -> dict[Location, Counter[str]]:
        lines: dict[Location, Counter[str]] = defaultdict(Counter)
        for site, counters in self._by_site.items():
            if site.location:
                lines[site.location].update(counters)
        return dict(lines)
