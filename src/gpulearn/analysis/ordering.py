"""Happens-before: whether one thread's earlier access is sure to come before another's.

Time counts accesses and synchronisations through a launch. A stamp packs a thread and a time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpulearn.emulator.lanes import Group, Indices, Mask
from gpulearn.emulator.launch import WARP

TIME_BITS = 32
NEVER = -1  # the stamp of an access that has not happened


def stamp(threads: Indices, time: int) -> Indices:
    return threads << TIME_BITS | time


def thread_of(stamps: Indices) -> Indices:
    return stamps >> TIME_BITS


def time_of(stamps: Indices) -> Indices:
    return stamps & (1 << TIME_BITS) - 1


class Publications:
    """Until when each thread's and each block's accesses have been released to the whole grid."""

    def __init__(self, blocks: int, block_lanes: int) -> None:
        self.threads = np.zeros(blocks * block_lanes, np.int32)
        self.blocks = np.zeros(blocks, np.int32)

    def add(
        self, group: Group, clocks: Clocks, own: Indices, block: Indices, warp: Indices
    ) -> None:
        """A thread also releases what it had seen of others, through a barrier or a warp sync."""
        first, lanes = clocks.first_thread, group.lanes
        np.maximum.at(self.blocks, (lanes + first) // clocks.block_lanes, block[lanes])
        released = np.where(group.mask, own, 0)
        if clocks.warp_sync is not None:
            synced = np.where(group.mask, warp, 0).reshape(-1, WARP).max(axis=1).repeat(WARP)
            released = np.maximum(released, np.minimum(synced, clocks.warp_sync))
        threads = self.threads[first : first + released.size]
        np.maximum(threads, released, out=threads, casting="unsafe")


@dataclass(frozen=True)
class Clocks:
    """When each lane of a batch last synchronised. An update makes a copy, so old ones can be kept.

    A fence followed by an atomic publishes a thread's accesses, and any later atomic read acquires
    them. Which address carried the signal is not tracked: that can hide a race, but not invent one.
    """

    first_thread: int
    block_lanes: int
    barrier: Indices  # for each block
    warp_sync: Indices | None = None  # for each lane, as are the rest
    acquired: Indices | None = None
    published: Publications | None = None
    team_arrival: Indices | None = None  # at any barrier for part of a block: which is not tracked
    team_wait: Indices | None = None

    def _set(self, clock: Indices | None, group: Group, time: int) -> Indices:
        return np.where(group.mask, time, 0 if clock is None else clock)

    def _shared_among(self, group: Group, lanes: int) -> Indices | None:
        if self.acquired is None:
            return None
        best = np.where(group.mask, self.acquired, 0).reshape(-1, lanes).max(axis=1)
        return np.where(group.mask, best.repeat(lanes), self.acquired)

    def after_barrier(self, group: Group, time: int) -> Clocks:
        passed = group.is_full or group.mask.reshape(-1, self.block_lanes).any(axis=1)
        acquired = self._shared_among(group, self.block_lanes)
        return replace(self, barrier=np.where(passed, time, self.barrier), acquired=acquired)

    def after_warp_sync(self, group: Group, time: int) -> Clocks:
        acquired = self._shared_among(group, WARP)
        return replace(self, warp_sync=self._set(self.warp_sync, group, time), acquired=acquired)

    def after_team_barrier(self, group: Group, time: int, waited: bool) -> Clocks:
        wait = self._set(self.team_wait, group, time) if waited else self.team_wait
        return replace(self, team_arrival=self._set(self.team_arrival, group, time), team_wait=wait)

    def after_acquire(self, group: Group, time: int) -> Clocks:
        return replace(self, acquired=self._set(self.acquired, group, time))

    def unordered(self, earlier: Indices, threads: Indices) -> Mask:
        """For stamps of earlier accesses, whether each races with what `threads` do now."""
        others, times = thread_of(earlier), time_of(earlier)
        racing = (earlier != NEVER) & (others != threads)
        if not racing.any():
            return racing
        lanes, size = threads - self.first_thread, self.block_lanes
        racing &= (others // size != threads // size) | (self.barrier[lanes // size] < times)
        if self.warp_sync is not None:
            mates = others // WARP == threads // WARP
            theirs = self.warp_sync[np.where(mates, others - self.first_thread, 0)]
            racing &= ~mates | (np.minimum(self.warp_sync[lanes], theirs) < times)
        if self.team_wait is not None and self.team_arrival is not None:
            mates = others // size == threads // size
            theirs = self.team_arrival[np.where(mates, others - self.first_thread, 0)]
            racing &= ~mates | (np.minimum(self.team_wait[lanes], theirs) < times)
        if self.acquired is not None and self.published is not None:
            released = np.maximum(
                self.published.threads[others], self.published.blocks[others // size]
            )
            racing &= np.minimum(released, self.acquired[lanes]) < times
        return racing


class Witnesses:
    """Two accesses to each cell that nothing has ordered yet: the lowest and highest thread's.

    If a later access races with any of them, it all but always races with one of these two.
    """

    def __init__(self, cells: int) -> None:
        self._highest = np.full(cells, NEVER)
        self._lowest = np.full(
            cells, NEVER
        )  # with the thread's bits flipped, so a maximum finds it

    def add(self, cells: Indices, threads: Indices, time: int, clocks: Clocks) -> None:
        for kept, flip in ((self._highest, 0), (self._lowest, _FLIP)):
            old = kept[cells]
            if (old != NEVER).any():  # a witness that is ordered before this access gives way to it
                kept[cells[~clocks.unordered(_flipped(old, flip), threads)]] = NEVER
            np.maximum.at(kept, cells, stamp(threads, time) ^ flip)

    def racing(self, cells: Indices, threads: Indices, clocks: Clocks) -> Indices:
        """For each cell, the stamp of a witness that races with its thread, or NEVER."""
        high, low = self._highest[cells], _flipped(self._lowest[cells], _FLIP)
        low = np.where(clocks.unordered(low, threads), low, NEVER)
        return np.where(clocks.unordered(high, threads), high, low)


_FLIP = (1 << 30) - 1 << TIME_BITS


def _flipped(stamps: Indices, flip: int) -> Indices:
    return np.where(stamps == NEVER, NEVER, stamps ^ flip) if flip else stamps
