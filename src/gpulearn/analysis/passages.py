"""Remembers which blocks passed which barriers, to set a race among them."""

from __future__ import annotations

from dataclasses import replace

from gpulearn.analysis.race_messages import Passage, Race
from gpulearn.emulator.events import Site
from gpulearn.emulator.lanes import Mask

MAX_BARRIERS = 1 << 14


class Passages:
    def __init__(self, block_lanes: int) -> None:
        self._block_lanes = block_lanes
        self._log: list[tuple[Site, int, int, Mask]] = []

    def add(self, site: Site, time: int, first_thread: int, passed: Mask) -> None:
        """`passed` has a flag for each block of the batch."""
        if len(self._log) < MAX_BARRIERS:
            self._log.append((site, time, first_thread // self._block_lanes, passed))

    def around(self, race: Race) -> Race:
        """With the two barriers before it and the two after, for each block that takes part."""
        near: list[Passage] = []
        by_block = {it.thread // self._block_lanes: it for it in (race.second, race.first)}
        for block, party in by_block.items():
            passages = [
                Passage(site, block, time)
                for site, time, first, passed in self._log
                if 0 <= block - first < passed.size and passed[block - first]
            ]
            before = sum(passage.time < party.time for passage in passages)
            near += passages[max(before - 2, 0) : before + 2]
        return replace(race, barriers=tuple(near))
