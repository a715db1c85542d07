"""Finds accesses to one element, by two threads, that nothing puts in order.

A racing read matters only if its value is used. When the read comes second, it is doubted at once.
When it comes first, its value has gone by the time the write shows the race: the write is kept as a
suspect, and a second run of the launch, with that foresight, doubts the read as it happens.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gpulearn.emulator import memory
from gpulearn.emulator.events import Access, Doubt, Transfer
from gpulearn.emulator.lanes import Group, Indices, Lanes, Mask
from gpulearn.emulator.launch import Launch
from gpulearn.emulator.regions import Region
from gpulearn.findings import Finding
from gpulearn.sanitizer.check import Check
from gpulearn.sanitizer.racecheck.happens_before import NEVER, Clocks, stamp, thread_of, time_of
from gpulearn.sanitizer.racecheck.history import Foresight, History, Suspect, Witnesses, threads_of
from gpulearn.sanitizer.racecheck.idioms import idiomatic, is_strong, signaling, waits_in_a_loop
from gpulearn.sanitizer.racecheck.messages import Party, Race, describe_race, missing_acquire
from gpulearn.sanitizer.racecheck.synchronization import Synchronization

MAX_SUSPECTED_CELLS = 1 << 23  # bounds memory; a race all but always shows long before
Result = TypeVar("Result")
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
        self._suspected = 0
        self._examples: dict[object, Race] = {}
        # The regions that strong accesses reach, by address.
        self._flags: dict[int, Region] = earlier._flags if earlier else {}
        self.synchronization = Synchronization(launch)  # an observer that must come before this one
        self._handoffs = (earlier or self).synchronization.handoffs

    @property
    def _clocks(self) -> Clocks:
        return self.synchronization.clocks

    @property
    def _time(self) -> int:
        return self.synchronization.time

    def on_batch(self, first_thread: int, lanes: int) -> None:
        super().on_batch(first_thread, lanes)
        self._uses = signaling(self.launch.kernel)
        self._histories = {r: h for r, h in self._histories.items() if r.space == "global"}
        for history in self._histories.values():
            history.forget_co_writers()

    def on_barrier(self, group: Group, everyone: bool) -> None:
        for region, history in self._histories.items():
            if everyone and region.space == "shared":
                history.clear()

    def on_landing(self, access: Access, which: Mask) -> None:
        if access.region not in self._histories:
            return
        history, landed = self._histories[access.region], which.repeat(access.cells_per_lane)
        cells, time = access.cells[landed], self.synchronization.tick()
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
        history, time = self._histories[region], self.synchronization.tick()
        strong = is_strong(self.launch.kernel, transfer, region.space == "shared")
        if transfer.kind == "read":
            doubt = self._read(access, history, strong)
        else:
            self._transfers[time] = transfer
            doubt = (self._update if strong else self._write)(access, history)
        if strong and (observers := self._uses.observers):
            self._flags[region.address] = region
            stamps = stamp(threads_of(access, self._clocks), time)
            history.observer[access.cells] = stamps if transfer.site in observers else NEVER
        return doubt

    def _key(self, region: Region) -> RegionKey:
        return region.address, self.first_thread if region.space == "shared" else 0

    def _rivals(self, access: Access, history: History, *, strong: bool) -> Indices | None:
        """For each cell, the stamp of an earlier write that races with this access, or NEVER."""
        if not (history.is_written or history.atomics or history.in_flight is not None):
            return None
        found = []
        if history.is_written and _any(last := history.writer.take(access.cells)):
            racing = self._unordered(access, history, last)
            found += [np.where(racing, last, NEVER)] if np.count_nonzero(racing) else []
        if history.atomics and not strong:
            found.append(self._racing_atomics(access, history, history.atomics))
        elif history.block_atomics or access.transfer.block_scope:
            found.append(self._out_of_scope(access, history))
        rivals = functools.reduce(np.maximum, found) if found else None
        if history.in_flight is not None:
            flying = history.in_flight[access.cells]
            rivals = flying if rivals is None else np.where(flying != NEVER, flying, rivals)
        return rivals if rivals is not None and _any(rivals) else None

    def _unordered(self, access: Access, history: History, writes: Indices) -> Mask:
        """Return which earlier writes race with an access, acquire fences considered.

        A thread that has seen another block's flag, and has not fenced since, may be served from
        its SM's L1 cache. That is an error if the cache can hold the element's old value.
        """
        clocks, threads = self._clocks, threads_of(access, self._clocks)
        racing = clocks.unordered(writes, threads)
        if clocks.observed.size == 1 or not _is_cached(access):
            return racing
        size = self.launch.block_lanes
        observed = np.where(racing | (thread_of(writes) // size == threads // size), NEVER, writes)
        unfenced = clocks.unordered(observed, threads, fenced=True)
        if not unfenced.any():
            return racing
        stale = unfenced & history.may_be_cached[access.cells]
        # NVIDIA's last-block reduction omits the fence, so only a kernel that spins gets advice.
        spins = waits_in_a_loop(self.launch.kernel)
        if spins and not stale.any() and self.is_new(access.transfer.site, "unfenced"):
            finding = self._explain(access, self._time, clocks, writes, int(unfenced.argmax()))
            self.findings.append(replace(finding, severity="advice"))
        return racing | stale

    def _racing_atomics(self, access: Access, history: History, atomics: Witnesses) -> Indices:
        threads = threads_of(access, self._clocks)
        races = functools.partial(self._clocks.unordered, threads=threads)
        rivals = atomics.racing(access.cells, races)
        if access.transfer.kind == "write" and self._uses.flags:
            # Whoever has read the last value may reset the flag, with no fence: observation order.
            observer = history.observer[access.cells]
            rivals[(observer != NEVER) & ~races(observer)] = NEVER
        return rivals

    def _out_of_scope(self, access: Access, history: History) -> Indices:
        """Find strong writes of other blocks, where they or this access have only block scope."""
        threads, size = threads_of(access, self._clocks), self.launch.block_lanes
        witnesses = history.atomics if access.transfer.block_scope else history.block_atomics
        if witnesses is None or access.region.space == "shared":
            return np.zeros_like(threads)

        def races(writes: Indices) -> Mask:
            foreign = np.where(thread_of(writes) // size == threads // size, NEVER, writes)
            return self._clocks.unordered(foreign, threads)

        return witnesses.racing(access.cells, races)

    def _read(self, access: Access, history: History, strong: bool) -> Doubt | None:
        rivals = self._rivals(access, history, strong=strong)
        if rivals is not None:
            rivals[history.are_co_writers(access.cells, access.cell_lanes)] = NEVER
        foresight = self._foresight.get(self._key(access.region)) if self._is_rerun else None
        if foresight and not strong:
            coming = foresight.racing(access.cells, threads_of(access, self._clocks), self._time)
            rivals = coming if rivals is None else np.where(rivals == NEVER, coming, rivals)
        # A rerun needs no suspects, but still must know what a cache may hold.
        if not strong and (not self._is_rerun or self._uses.flags):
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
        if not history.has_reads or self._suspected >= MAX_SUSPECTED_CELLS:
            return
        cells, threads = access.cells, threads_of(access, self._clocks)
        which = history.read_by_others(cells, threads, self._clocks) & among
        if self._uses.flags:
            history.note_caching(cells)
        if which.any() and not self._is_rerun:
            suspect = Suspect(cells[which], threads[which], self._time, self._clocks)
            self.suspects[self._key(access.region)].append(suspect)
            self._suspected += suspect.cells.size

    def _update(self, access: Access, history: History) -> Doubt | None:
        """Record a strong write. It races with another only if one is outside the other's scope."""
        made = access.cells, threads_of(access, self._clocks), self._time, self._clocks
        history.atomics = history.atomics or Witnesses(history.cells)
        history.atomics.add(*made)  # first, since the lanes of one instruction may race
        if access.transfer.block_scope and access.region.space == "global":
            history.block_atomics = history.block_atomics or Witnesses(history.cells)
            history.block_atomics.add(*made)
        self._suspect(access, history)
        return self._doubt(access, self._rivals(access, history, strong=True))

    def _write(self, access: Access, history: History) -> Doubt | None:
        region, cells, threads = access.region, access.cells, threads_of(access, self._clocks)
        assert access.values is not None
        values = np.ascontiguousarray(access.values).view(f"u{region.grain}").ravel()
        rivals, stamps = self._rivals(access, history, strong=False), stamp(threads, self._time)
        agree = np.zeros(cells.size, bool)
        if rivals is not None:
            agree = (rivals != NEVER) & (region.rows(values.dtype, 1)[cells, 0] == values)
            agree[agree] = ~self._by_atomics(rivals[agree])
        self._suspect(access, history, ~agree)  # storing a value again misleads no reader
        history.forget_co_writers(cells if rivals is None else cells[~agree])
        history.writer[cells], history.is_written = stamps, True
        if np.count_nonzero(history.writer.take(cells) != stamps):
            rivals, agree = _with_rivals_within(cells, stamps, values, rivals, agree)
        if access.transfer.asynchronous:
            if history.in_flight is None:
                history.in_flight = memory.zeros(history.cells, np.int64)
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
        for lanes in (access.cell_lanes, others - self.first_thread):
            in_batch = which & (lanes >= 0)
            history.add_co_writers(access.cells[in_batch], lanes[in_batch])
        apart = which & (threads // size != others // size)
        if apart.any() and self.is_new(access.transfer.site, "advice"):
            first = int(np.argmax(apart))
            self.findings.append(
                self._explain(access, self._time, self._clocks, rivals, first, agree=True)
            )

    def _doubt(self, access: Access, rivals: Indices | None) -> Doubt | None:
        """A race to write global memory is a mistake already. Any other waits for a use."""
        if rivals is None or not (which := rivals != NEVER).any():
            return None
        explain = functools.partial(self._explain, access, self._time, self._clocks, rivals)
        if access.transfer.kind == "read" or access.region.space == "shared":
            return Doubt(which, explain)
        if self.is_new(access.transfer.site):
            self.findings.append(explain(int(np.argmax(which))))
        return None

    def _explain(
        self,
        access: Access,
        time: int,
        clocks: Clocks,
        rivals: Indices,
        index: int,
        agree: bool = False,
    ) -> Finding:
        own = Party(access.transfer, self.first_thread + int(access.cell_lanes[index]), time)
        then, region, cell = int(time_of(rivals)[index]), access.region, int(access.cells[index])
        rival = Party(self._transfers[then], int(thread_of(rivals)[index]), then)
        first, second = (rival, own) if then <= time else (own, rival)
        finding = describe_race(self.launch, region, cell, first, second, agree)
        is_observed = then < time and not clocks.unordered(rivals[[index]], np.array([own.thread]))
        if is_observed and _is_cached(access):
            finding = replace(finding, hint=missing_acquire(self.launch))
        elif not (agree or (first.transfer.coherent and second.transfer.coherent)) and (
            diagnosis := self._handoffs.diagnose(first, second, self._flag_at)
        ):
            places = finding.locations + diagnosis.places
            finding = replace(finding, locations=places, hint=diagnosis.hint)
        race = Race(finding, region.element_in_cell(cell), region.space, first, second)
        self._examples.setdefault(finding.cause, race)
        return finding

    def _flag_at(self, address: int) -> str:
        regions = (region for start, region in self._flags.items() if start <= address)
        region = max(regions, key=lambda region: region.address, default=None)
        if region is None or address >= region.address + region.size:
            return "a flag"
        return region.element(address - region.address)

    def examples(self) -> list[Race]:
        return [self.synchronization.passages.around(race) for race in self._examples.values()]


def run_with_race_rerun(
    run: Callable[[Races | None], tuple[Result, Races]], rewind: Callable[[Result], bool]
) -> Result:
    """Run a launch, and run it again if a write may have raced with an earlier read.

    `run` takes the first run's check, or None, and returns its result and its own check. `rewind`
    prepares memory for the second run, or returns False if the first result should stand.
    """
    result, races = run(None)
    if races.suspects and rewind(result):
        result, _ = run(races)
    return result


def _is_cached(access: Access) -> bool:
    """Return whether an access is a global load that L1 may serve."""
    transfer = access.transfer
    if transfer.kind != "read" or access.region.space != "global":
        return False
    bypasses = {"cg", "cv"}.intersection(transfer.site.instruction.split("."))
    return not (transfer.coherent or transfer.volatile or bypasses)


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
