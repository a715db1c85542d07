"""Proves that a loop is endless: all that steers the lanes has come back to an earlier state."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.events import Access, Observer, Site
from gpulearn.emulator.flow import Block, Operation
from gpulearn.emulator.lanes import Group, Indices, Lanes
from gpulearn.emulator.regions import Region

MAX_KEPT_CELLS = 1 << 21
Places = dict[tuple[int, Block], Group]  # where each group stands, by its queue and its block


class Watch(Observer):
    """Keeps the state at one turn of a loop, and notes what runs and what is stored after it.

    A sum that only grows does not matter. Only what feeds a branch does, through registers and
    through memory.
    """

    def __init__(self, batch: Batch, places: Places) -> None:
        self._batch, self._places, self._registers = batch, places, list(batch.registers)
        self.blocks: set[Block] = set()
        self.polled: list[Access] = []  # once it repeats, the reads that steer it
        self._reads: dict[Site, dict[Region, Access]] = defaultdict(dict)
        self._writers: dict[Region, set[Site]] = defaultdict(set)
        self._overwritten: dict[Region, list[tuple[Indices, Lanes]]] = defaultdict(list)
        self._kept, self._calls = 0, batch.calls

    def on_access(self, access: Access) -> None:
        region, transfer = access.region, access.transfer
        if transfer.kind != "write":
            self._reads[transfer.site][region] = access
        if transfer.kind != "read":
            self._kept += access.cells.size
            self._writers[region].add(transfer.site)
            if self._kept <= MAX_KEPT_CELLS:
                self._overwritten[region].append((access.cells, _cells(region)[access.cells]))

    def has_repeated(self, places: Places) -> bool:
        if not self.blocks:  # lanes that yielded come to the latch twice in one turn
            return False
        if places.keys() != self._places.keys():
            return False
        blocks = frozenset(self.blocks)
        if not self._same_registers(steering(blocks), places):
            return False  # the usual way out, which costs little
        if any(not np.array_equal(it.mask, self._places[at].mask) for at, it in places.items()):
            return False
        operations = [operation for block in blocks for operation in block.operations]
        registers, stores = steering(blocks), set[Site]()
        while True:
            feeding = [it for it in operations if it.site in stores or registers & set(it.writes)]
            self.polled = [read for it in feeding for read in self._reads[it.site].values()]
            more = {site for read in self.polled for site in self._writers[read.region]}
            if any(_is_argument(it) for it in feeding):  # observers do not hear of these
                more |= {it.site for it in operations if _is_argument(it) and not it.writes}
            if more <= stores:
                break
            stores |= more
            stored = (it.reads for it in operations if it.site in stores)
            registers = feeding_registers(registers.union(*stored), operations)
        if self._batch.calls != self._calls:  # a subroutine's branches were not followed
            return False
        regions = {read.region for read in self.polled}
        return self._same_registers(registers, places) and all(map(self._is_as_before, regions))

    def _same_registers(self, registers: frozenset[int], places: Places) -> bool:
        for number in registers:
            before, now = self._registers[number], self._batch.registers[number]
            for (_, block), group in places.items() if before is not now else ():
                if block.live >> number & 1:
                    a, b = (group.pick(it.view(f"u{it.itemsize}")) for it in (before, now))
                    if not np.array_equal(a, b):
                        return False
        return True

    def _is_as_before(self, region: Region) -> bool:
        if not self._writers[region] or self._kept > MAX_KEPT_CELLS:
            return not self._writers[region]
        stores = self._overwritten[region]
        cells, old = map(np.concatenate, zip(*stores, strict=True))
        cells, first = np.unique(cells, return_index=True)
        return np.array_equal(_cells(region)[cells], old[first])


def _cells(region: Region) -> Lanes:
    return region.rows(f"u{region.grain}", 1)[:, 0]


def _is_argument(operation: Operation) -> bool:
    return ".param" in operation.site.instruction


@functools.lru_cache(maxsize=256)
def steering(blocks: frozenset[Block]) -> frozenset[int]:
    """The registers that decide these blocks' branches, other than through memory."""
    operations = [operation for block in blocks for operation in block.operations]
    return feeding_registers((block.guard.register for block in blocks if block.guard), operations)


def feeding_registers(registers: Iterable[int], operations: list[Operation]) -> frozenset[int]:
    sources: dict[int, set[int]] = defaultdict(set)
    for operation in operations:
        for register in operation.writes:
            sources[register].update(operation.reads)
    found, frontier = set(), list(registers)
    while frontier:
        if (register := frontier.pop()) not in found:
            found.add(register)
            frontier += sources[register]
    return frozenset(found)
