"""Finds accesses to one element, by two threads, that nothing puts in order.

A racing read matters only if its value is used. When the read comes second, it is doubted at once.
When it comes first, its value has gone by the time the write shows the race: the write is kept as a
suspect, and a second run of the launch, with that foresight, doubts the read as it happens.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import replace

import numpy as np

from gpulearn.analysis.check import Check
from gpulearn.analysis.history import Foresight, History, Suspect, threads_of
from gpulearn.analysis.idioms import idiomatic, volatile_data
from gpulearn.analysis.ordering import (
    NEVER,
    Clocks,
    Publications,
    Witnesses,
    stamp,
    thread_of,
    time_of,
)
from gpulearn.analysis.passages import Passages
from gpulearn.analysis.race_messages import Party, Race, describe_race
from gpulearn.emulator.events import Access, Doubt, Site, Tally, Transfer
from gpulearn.emulator.lanes import Group, Indices, Lanes, Mask
from gpulearn.emulator.launch import Launch
from gpulearn.emulator.regions import Region
from gpulearn.findings import Finding

MAX_SUSPECTED_CELLS = 1 << 23  # bounds memory; a race all but always shows long before
RegionKey = tuple[int, int]  # its address, and for shared memory its batch: the same in every run


class Races(Check):
    def __init__(
        self, launch: Launch, findings: list[Finding], earlier: Races | None = None
    ) -> None:
        super().__init__(launch, findings)
        self.suspects: dict[RegionKey, list[Suspect]] = defaultdict(list)
        self._foresight = {k: Foresight(v) for k, v in earlier.suspects.items()} if earlier else {}
        self._is_rerun = earlier is not None
        self._transfers: dict[int, Transfer] = earlier._transfers if earlier else {}  # by time
        self._histories: dict[Region, History] = {}
        self._published: Publications | None = None
        self._time = self._suspected = 0
        self._running: Site | None = None
        self._passages = Passages(launch.block_lanes)
        self._examples: dict[object, Race] = {}

    def on_batch(self, first_thread: int, lanes: int) -> None:
        super().on_batch(first_thread, lanes)
        size = self.launch.block_lanes
        self._histories = {r: h for r, h in self._histories.items() if r.space == "global"}
        for history in self._histories.values():
            history.forget_co_writers()
        barrier = np.zeros(lanes // size, np.int64)
        self._clocks = Clocks(first_thread, size, barrier, published=self._published)
        # For each lane: when it last fenced, and its last barrier and warp sync by then.
        self._fenced: tuple[Indices, Indices, Indices] | None = None

    def _tick(self) -> int:
        self._time += 1
        return self._time

    def on_run(self, tally: Tally, group: Group) -> None:
        self._running = tally.site

    def on_barrier(self, group: Group, everyone: bool) -> None:
        self._clocks = self._clocks.after_barrier(group, self._tick())
        if self._running:
            passed = self._clocks.barrier == self._time
            self._passages.add(self._running, self._time, self.first_thread, passed)
        for region, history in self._histories.items():
            if everyone and region.space == "shared":
                history.clear()

    def on_team_barrier(self, group: Group, waited: bool) -> None:
        self._clocks = self._clocks.after_team_barrier(group, self._tick(), waited)

    def on_warp_sync(self, group: Group) -> None:
        self._clocks = self._clocks.after_warp_sync(group, self._tick())

    def on_fence(self, group: Group) -> None:
        (own, block, warp), clocks = self._fenced or (0, 0, 0), self._clocks
        barrier = clocks.barrier.repeat(self.launch.block_lanes)
        self._fenced = (
            np.where(group.mask, self._tick(), own),
            np.where(group.mask, barrier, block),
            np.where(group.mask, 0 if clocks.warp_sync is None else clocks.warp_sync, warp),
        )

    def on_landing(self, access: Access, which: Mask) -> None:
        if access.region not in self._histories:
            return
        history, landed = self._histories[access.region], which.repeat(access.cells_per_lane)
        cells, time = access.cells[landed], self._tick()
        self._transfers[time] = access.transfer
        history.writer[cells] = stamp(threads_of(access, self._clocks)[landed], time)
        history.is_written = True
        if history.in_flight is not None:
            history.in_flight[cells] = NEVER

    def watches(self, region: Region) -> bool:
        return region.space in ("global", "shared") and self.launch.kernel.is_users(region.space)

    def on_access(self, access: Access) -> Doubt | None:
        region, transfer = access.region, access.transfer
        if region not in self._histories:
            self._histories[region] = History(region.cells)
        history, time = self._histories[region], self._tick()
        signals = transfer.coherent or (
            transfer.volatile
            and region.space == "global"
            and transfer.site not in volatile_data(self.launch.kernel)
        )
        if transfer.kind == "read":
            doubt = self._read(access, history, signals)
        else:
            self._transfers[time] = transfer
            doubt = (self._update if signals else self._write)(access, history)
        if signals:
            self._signal(access)
        return doubt

    def _signal(self, access: Access) -> None:
        group = access.group
        if access.transfer.kind != "read" and self._fenced:
            self._published = self._published or Publications(
                self.launch.blocks, self.launch.block_lanes
            )
            self._published.add(group, self._clocks, *self._fenced)
            self._clocks = replace(self._clocks, published=self._published)
        if access.transfer.kind != "write" and self._published:
            self._clocks = self._clocks.after_acquire(group, self._time)

    def _key(self, region: Region) -> RegionKey:
        return region.address, self.first_thread if region.space == "shared" else 0

    def _rivals(self, access: Access, history: History, *, atomics: bool) -> Indices | None:
        """For each cell, the stamp of an earlier write that races with this access, or NEVER."""
        if not (history.is_written or history.atomics or history.in_flight is not None):
            return None
        cells, threads = access.cells, threads_of(access, self._clocks)
        found = []
        if history.is_written and _any(last := history.writer.take(cells)):
            racing = self._clocks.unordered(last, threads)
            found += [np.where(racing, last, NEVER)] if np.count_nonzero(racing) else []
        if history.atomics and atomics:
            found.append(history.atomics.racing(cells, threads, self._clocks))
        rivals = functools.reduce(np.maximum, found) if found else None
        if history.in_flight is not None and access.transfer.kind != "write":
            flying = history.in_flight[cells]
            rivals = flying if rivals is None else np.where(flying != NEVER, flying, rivals)
        return rivals if rivals is not None and _any(rivals) else None

    def _read(self, access: Access, history: History, signals: bool) -> Doubt | None:
        rivals = self._rivals(access, history, atomics=not signals)
        if rivals is not None:
            rivals[history.are_co_writers(access.cells, threads_of(access, self._clocks))] = NEVER
        if self._is_rerun and not signals:
            if foresight := self._foresight.get(self._key(access.region)):
                coming = foresight.racing(
                    access.cells, threads_of(access, self._clocks), self._time
                )
                rivals = coming if rivals is None else np.where(rivals == NEVER, coming, rivals)
        elif not signals:
            history.log_read(access, self._time, self._clocks)
        if rivals is None:
            return None
        threads = threads_of(access, self._clocks)
        for time in np.unique(time_of(rivals[rivals != NEVER])).tolist():
            rival, is_later = self._transfers[time], time > self._time
            excused = idiomatic(self.launch, access.transfer, threads, rival, rivals, is_later)
            rivals = np.where(excused & (time_of(rivals) == time), NEVER, rivals)
        return self._doubt(access, rivals)

    def _suspect(self, access: Access, history: History, among: Mask | bool = True) -> None:
        if not self._is_rerun and self._suspected < MAX_SUSPECTED_CELLS:
            cells, threads = access.cells, threads_of(access, self._clocks)
            which = history.read_by_others(cells, threads, self._clocks) & among
            if which.any():
                suspect = Suspect(cells[which], threads[which], self._time, self._clocks)
                self.suspects[self._key(access.region)].append(suspect)
                self._suspected += suspect.cells.size

    def _update(self, access: Access, history: History) -> Doubt | None:
        """Atomics never race with each other."""
        rivals = self._rivals(access, history, atomics=False)
        self._suspect(access, history)
        history.atomics = history.atomics or Witnesses(history.cells)
        history.atomics.add(
            access.cells, threads_of(access, self._clocks), self._time, self._clocks
        )
        return self._doubt(access, rivals)

    def _write(self, access: Access, history: History) -> Doubt | None:
        region, cells, threads = access.region, access.cells, threads_of(access, self._clocks)
        assert access.values is not None
        values = np.ascontiguousarray(access.values).view(f"u{region.grain}").ravel()
        rivals, stamps = self._rivals(access, history, atomics=True), stamp(threads, self._time)
        agree = np.zeros(cells.size, bool)
        if rivals is not None:
            agree = (rivals != NEVER) & (region.rows(values.dtype, 1)[cells, 0] == values)
            agree[agree] = ~self._by_atomics(rivals[agree])
        if history.has_reads:
            self._suspect(access, history, ~agree)  # storing a value again misleads no reader
        history.forget_co_writers(cells if rivals is None else cells[~agree])
        history.writer[cells], history.is_written = stamps, True
        if np.count_nonzero(history.writer.take(cells) != stamps):
            rivals, agree = _with_rivals_within(cells, stamps, values, rivals, agree)
        if access.transfer.asynchronous:
            history.in_flight = (
                np.full(history.cells, NEVER) if history.in_flight is None else history.in_flight
            )
            history.in_flight[cells] = stamps
        if rivals is None:
            return None
        if agree.any():
            self._note_agreement(access, history, np.where(agree, rivals, NEVER))
        return self._doubt(access, np.where(agree, NEVER, rivals))

    def _by_atomics(self, stamps: Indices) -> Mask:
        times = time_of(stamps)
        return np.isin(
            times, [t for t in np.unique(times).tolist() if self._transfers[t].kind == "atomic"]
        )

    def _note_agreement(self, access: Access, history: History, rivals: Indices) -> None:
        """One value from several threads: harmless in a block, and wasted work across blocks."""
        which, size = rivals != NEVER, self.launch.block_lanes
        threads, others = threads_of(access, self._clocks), thread_of(rivals)
        history.add_co_writers(access.cells[which], threads[which])
        history.add_co_writers(access.cells[which], others[which])
        apart = which & (threads // size != others // size)
        if apart.any() and self.is_new(access.transfer.site, "advice"):
            self.findings.append(
                self._explain(access, self._time, rivals, int(np.argmax(apart)), agree=True)
            )

    def _doubt(self, access: Access, rivals: Indices | None) -> Doubt | None:
        """A race to write global memory is a mistake already. Any other waits for a use."""
        if rivals is None or not (which := rivals != NEVER).any():
            return None
        if access.transfer.kind == "read" or access.region.space == "shared":
            return Doubt(which, functools.partial(self._explain, access, self._time, rivals))
        if self.is_new(access.transfer.site):
            self.findings.append(self._explain(access, self._time, rivals, int(np.argmax(which))))
        return None

    def _explain(
        self, access: Access, time: int, rivals: Indices, index: int, agree: bool = False
    ) -> Finding:
        own = Party(access.transfer, self.first_thread + int(access.cell_lanes[index]), time)
        then, region, cell = int(time_of(rivals)[index]), access.region, int(access.cells[index])
        rival = Party(self._transfers[then], int(thread_of(rivals)[index]), then)
        first, second = (rival, own) if then <= time else (own, rival)
        finding = describe_race(self.launch, region, cell, first, second, agree)
        race = Race(finding, region.element_in_cell(cell), region.space, first, second)
        self._examples.setdefault(finding.cause, race)
        return finding

    def examples(self) -> list[Race]:
        return [self._passages.around(race) for race in self._examples.values()]


def _any(stamps: Indices) -> bool:
    return bool(stamps[stamps.argmax()] != NEVER)


def _with_rivals_within(
    cells: Indices, stamps: Indices, values: Lanes, rivals: Indices | None, agree: Mask
) -> tuple[Indices, Mask]:
    """Add the races between lanes of one store: each lane against the next that has its cell."""
    order = np.argsort(cells, kind="stable")
    shares = cells[order[1:]] == cells[order[:-1]]
    earlier, later = order[:-1][shares], order[1:][shares]
    rivals = np.full(cells.size, NEVER) if rivals is None else rivals
    same = values[earlier] == values[later]
    news = ~same | (rivals[later] == NEVER)
    rivals[later[news]], agree[later[news]] = stamps[earlier[news]], same[news]
    return rivals, agree
