"""Records which global memory a launch touched: to undo it, to credit it, and to draw it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpulearn.emulator.events import Access, AccessKind, Observer, Overrun
from gpulearn.emulator.lanes import Indices, Mask
from gpulearn.emulator.memory import Bytes
from gpulearn.emulator.regions import Region

MAX_TOUCHES = 1 << 16


class Footprint(Observer):
    def __init__(self) -> None:
        self.before: dict[Region, Bytes] = {}  # as it was before the launch's first write to it
        self._read: dict[Region, Mask] = {}
        self._written: dict[Region, Mask] = {}

    def on_access(self, access: Access) -> None:
        region, kind = access.region, access.transfer.kind
        if region.space != "global":
            return
        if kind != "read" and region not in self.before:
            self.before[region] = region.data.copy()
        if kind != "write":
            # What a kernel reads back from its own stores says nothing about its inputs.
            own = self._written.get(region)
            _note(
                self._read,
                region,
                access.cells if own is None else access.cells[~own[access.cells]],
            )
        if kind != "read":
            _note(self._written, region, access.cells)

    def undo(self) -> None:
        for region, data in self.before.items():
            region.data[:] = data

    def bytes_read(self) -> dict[int, Mask]:
        """For each allocation, by its address: the bytes whose earlier contents were read."""
        return _as_bytes(self._read)

    def bytes_written(self) -> dict[int, Mask]:
        return _as_bytes(self._written)


def _note(masks: dict[Region, Mask], region: Region, cells: Indices) -> None:
    if region not in masks:
        masks[region] = np.zeros(region.cells, bool)
    masks[region][cells] = True


def _as_bytes(masks: dict[Region, Mask]) -> dict[int, Mask]:
    return {it.address: mask.repeat(it.grain)[: it.size] for it, mask in masks.items()}


@dataclass(frozen=True)
class Touch:
    """The elements of one array that threads reached with one instruction, in bounds or not."""

    array: str
    length: int
    kind: AccessKind
    threads: Indices
    elements: Indices


class Touches(Observer):
    """Keeps the first accesses of a launch, for pictures."""

    def __init__(self) -> None:
        self.touches: list[Touch] = []
        self._room, self._first_thread = MAX_TOUCHES, 0

    def on_batch(self, first_thread: int, lanes: int) -> None:
        self._first_thread = first_thread

    def on_access(self, access: Access) -> None:
        self._add(access.region, access.transfer.kind, access.group.lanes, access.starts)

    def on_overrun(self, overrun: Overrun) -> None:
        self._add(overrun.region, overrun.transfer.kind, overrun.lanes, overrun.offsets)

    def _add(self, region: Region, kind: AccessKind, lanes: Indices, offsets: Indices) -> None:
        if (
            region.space == "global"
            and self._room > 0
            and (array := region.array_at(int(offsets[0])))
        ):
            self._room -= lanes.size
            length, threads = region.size // array.itemsize, lanes + self._first_thread
            self.touches.append(Touch(array.name, length, kind, threads, offsets // array.itemsize))
