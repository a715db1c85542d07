"""Finds the block that loads the most, which shows whether a grid really shares its work."""

from __future__ import annotations

import numpy as np

from gpulearn.emulator.events import Access, Observer
from gpulearn.emulator.lanes import Indices
from gpulearn.emulator.launch import Launch


class BlockLoads(Observer):
    """Counts the bytes that each block loads from global memory."""

    def __init__(self, launch: Launch) -> None:
        self._block_lanes = launch.block_lanes
        self._batch: Indices = np.zeros(0, np.int64)
        self._most_before = 0

    def on_batch(self, first_thread: int, lanes: int) -> None:
        self._most_before = self.most
        self._batch = np.zeros(lanes // self._block_lanes, np.int64)

    def on_access(self, access: Access) -> None:
        transfer, group = access.transfer, access.group
        if access.region.space != "global" or transfer.kind != "read":
            return
        if group.is_full:
            self._batch += self._block_lanes * transfer.width
        else:
            lanes = np.bitwise_count(group.warp_bits).reshape(self._batch.size, -1)
            self._batch += lanes.sum(axis=1, dtype=np.int64) * transfer.width

    @property
    def most(self) -> int:
        return int(self._batch.max(initial=self._most_before))
