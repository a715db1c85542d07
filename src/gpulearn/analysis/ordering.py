"""Happens-before: whether one thread's earlier access is sure to come before another's.

Time counts the accesses and synchronizations of a launch. A stamp packs a thread and a time.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from gpulearn.analysis.causality import Graph
from gpulearn.emulator.lanes import FULL_MASK, Group, Indices, Lanes, Mask
from gpulearn.emulator.launch import WARP

TIME_BITS = 28
NEVER = 0  # the stamp of an access that has not happened, so a page of stamps costs nothing unused


def stamp(threads: Indices, time: int) -> Indices:
    return threads << TIME_BITS | time


def thread_of(stamps: Indices) -> Indices:
    return stamps >> TIME_BITS


def time_of(stamps: Indices) -> Indices:
    return stamps & (1 << TIME_BITS) - 1


def zero_for_all() -> Indices:
    return np.zeros(1, np.int64)


def of_lanes(values: Indices, lanes: Indices) -> Indices:
    """Index an array that has a value for each lane, or one value for all."""
    return np.broadcast_to(values, lanes.shape) if values.size == 1 else values[lanes]


def updated(old: Indices, group: Group, new: Lanes | int) -> Indices:
    return np.atleast_1d(new) if group.is_full else np.where(group.mask, new, old)


@dataclass(frozen=True)
class WarpEpochs:
    """For each lane: when it last met others of its warp, their mask, and when it last met all."""

    time: Indices = field(default_factory=zero_for_all)
    members: Indices = field(default_factory=zero_for_all)
    whole: Indices = field(default_factory=zero_for_all)

    def after(self, group: Group, members: Indices, time: int) -> WarpEpochs:
        whole = updated(self.whole, group, np.where(members == FULL_MASK, time, self.whole))
        times = updated(self.time, group, time)
        return WarpEpochs(times, updated(self.members, group, members), whole)

    def cover(self, lanes: Indices, mates: Indices, times: Indices) -> Mask:
        """Return whether each lane has met a thread of its own warp since the time."""
        named = of_lanes(self.members, lanes) >> mates % WARP & 1 != 0
        recently = named & (of_lanes(self.time, lanes) > times)
        return recently | (of_lanes(self.whole, lanes) > times)


@dataclass(frozen=True)
class Clocks:
    """What each lane of a batch is ordered after. An update makes a copy, so old ones can be kept.

    A shuffle is no fence, but a lane's earlier loads have been issued when it gets there. So
    `warp_primitives` put reads before later writes, and order nothing else.

    `observed` and `acquired` are nodes of the graph. The first has all that was released through
    the flags that a lane has read. The second has the part that an acquire fence then followed.
    """

    first_thread: int
    block_lanes: int
    graph: Graph
    barrier: Indices  # for each block
    warp_syncs: WarpEpochs | None = None
    warp_primitives: WarpEpochs | None = None
    observed: Indices = field(default_factory=zero_for_all)
    acquired: Indices = field(default_factory=zero_for_all)

    def may_race(self, earlier: Indices, threads: Indices, *, were_reads: bool = False) -> Mask:
        """Return a quick superset of `unordered`, from barriers and warp-level primitives alone."""
        others, times = thread_of(earlier), time_of(earlier)
        racing = (earlier != NEVER) & (others != threads)
        if not racing.any():
            return racing
        lanes, size = threads - self.first_thread, self.block_lanes
        racing &= (others // size != threads // size) | (self.barrier[lanes // size] < times)
        for epochs in (self.warp_syncs, self.warp_primitives if were_reads else None):
            if epochs and racing.any():
                racing &= (others // WARP != threads // WARP) | ~epochs.cover(lanes, others, times)
        return racing

    def unordered(
        self, earlier: Indices, threads: Indices, *, were_reads: bool = False, fenced: bool = False
    ) -> Mask:
        """Return whether each earlier access races with what `threads` do now.

        With `fenced`, reading a flag orders nothing until an acquire fence follows.
        """
        racing = self.may_race(earlier, threads, were_reads=were_reads)
        nodes = self.acquired if fenced else self.observed
        if (nodes.size > 1 or nodes[0]) and (rest := np.flatnonzero(racing)).size:
            nodes, earlier = of_lanes(nodes, threads[rest] - self.first_thread), earlier[rest]
            racing[rest] = ~self.graph.covers(
                nodes, thread_of(earlier), time_of(earlier), were_reads
            )
        return racing
