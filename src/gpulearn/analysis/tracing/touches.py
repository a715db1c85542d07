"""The first global accesses of a launch, thread by thread. For a small launch that is all."""

from __future__ import annotations

from dataclasses import dataclass

from gpulearn.emulator.events import Access, AccessKind, Observer, Overrun
from gpulearn.emulator.lanes import Indices
from gpulearn.emulator.regions import Region

MAX_TOUCHES = 1 << 16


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
