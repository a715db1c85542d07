"""The first global accesses of a launch, thread by thread. For a small launch that is all."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpulearn.emulator.events import Access, AccessKind, Observer, Overrun, Transfer
from gpulearn.emulator.lanes import Indices
from gpulearn.emulator.regions import Region

MAX_TOUCHES = 1 << 16
_OVERHEAD = 16  # what a touch costs besides its elements, in elements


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
        if self._room > 0:
            self._add(access.region, access.transfer, access.group.lanes, access.starts)

    def on_overrun(self, overrun: Overrun) -> None:
        if self._room > 0:
            self._add(overrun.region, overrun.transfer, overrun.lanes, overrun.offsets)

    def _add(self, region: Region, transfer: Transfer, lanes: Indices, offsets: Indices) -> None:
        if region.space == "global" and (array := region.array_at(int(offsets[0]))):
            each = max(transfer.width // array.itemsize, 1)  # a vector access reaches several
            threads = (lanes + self._first_thread).repeat(each)
            elements = (offsets[:, None] // array.itemsize + np.arange(each)).ravel()
            self._room -= elements.size + _OVERHEAD
            length = region.size // array.itemsize
            self.touches.append(Touch(array.name, length, transfer.kind, threads, elements))


def are_all(touches: list[Touch]) -> bool:
    """Whether there was room for every access of the launch."""
    return sum(touch.elements.size + _OVERHEAD for touch in touches) < MAX_TOUCHES
