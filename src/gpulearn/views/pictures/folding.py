"""Turns a warp's path into rows of source lines, with its loops folded."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpulearn.analysis.tracing.paths import Path, Stretch
from gpulearn.emulator.lanes import Indices, Mask
from gpulearn.emulator.launch import WARP
from gpulearn.findings import Location

ROWS_FOR_A_LOOP = 16


@dataclass
class Band:
    """Lines that the same lanes ran: the warp `runs` times, and each lane `by_lane` times.

    `live` lanes had work to come when it was first reached.
    """

    lines: list[Location | None]
    instructions: int  # in one run
    runs: int
    by_lane: Indices
    live: Mask

    @property
    def has_idlers(self) -> bool:
        return bool((self.by_lane[self.live] < self.runs).any())


@dataclass(frozen=True)
class Section:
    """Code outside any loop, or some `turns` of a loop that took `of` in all."""

    bands: list[Band]
    turns: range = range(0)
    of: int = 0
    are_alike: bool = True


def fold(path: Path) -> list[Section]:
    lanes = (path.masks[:, None] >> np.arange(WARP) & 1).astype(np.int64)
    live = np.maximum.accumulate(lanes[::-1])[::-1] > 0
    if not path.is_whole:
        live[:] = live[0]
    steps = _Steps(path, lanes, live)
    last = {stretch: step for step, stretch in enumerate(path.stretches)}
    sections, straight, start = [], 0, 0
    while start < len(lanes):
        end, step = last[path.stretches[start]], start
        while step < end:  # a loop lasts until nothing in it comes again
            step += 1
            end = max(end, last[path.stretches[step]])
        if end > start:
            sections += [Section(steps.summed(straight, start)), *steps.loop(start, end + 1)]
            straight = end + 1
        start = end + 1
    sections.append(Section(steps.summed(straight, start)))
    return [section for section in sections if section.bands]


@dataclass(frozen=True)
class _Steps:
    path: Path
    lanes: Indices
    live: Mask

    @cached_property
    def deeds(self) -> frozenset[Location | None]:
        return frozenset().union(*(it.deeds for it in set(self.path.stretches)))

    @cached_property
    def homes(self) -> dict[Location | None, Stretch]:
        """Where each line first comes."""
        in_order = list(dict.fromkeys(self.path.stretches))
        return {line: it for it in reversed(in_order) for line in it.lines}

    def summed(self, start: int, stop: int) -> list[Band]:
        """A band for each stretch, however often it came. Like neighbours are joined."""
        order: list[Stretch] = []
        steps: dict[Stretch, list[int]] = {}
        for step in range(start, stop):
            if (stretch := self.path.stretches[step]) not in steps:
                after = order.index(self.path.stretches[step - 1]) + 1 if order else 0
                order.insert(after, stretch)
            steps.setdefault(stretch, []).append(step)
        bands = []
        for _, alike in itertools.groupby(
            order, lambda it: (len(steps[it]), self.lanes[steps[it]].sum(axis=0).tolist())
        ):
            stretches = list(alike)
            own, count = steps[stretches[0]], sum(it.instructions for it in stretches)
            by_lane = self.lanes[own].sum(axis=0)
            bands.append(Band(self._lines(stretches), count, len(own), by_lane, self.live[own[0]]))
        return bands

    def _lines(self, stretches: list[Stretch]) -> list[Location | None]:
        """Leaves out the lines that the compiler only prepared for, or came back to, here."""
        has_deeds = any(it.deeds for it in stretches)
        lines = [
            line
            for it in stretches
            for line in it.lines
            if line in it.deeds
            or (line not in self.deeds and (self.homes[line] is it or not has_deeds))
        ]
        return list(dict.fromkeys(lines))

    def loop(self, start: int, stop: int) -> list[Section]:
        """Like turns are shown once. If that leaves too many, the later ones are summed."""
        stretches, masks = self.path.stretches, self.path.masks
        edges = [step for step in range(start, stop) if stretches[step] is stretches[start]]
        total, edges = len(edges), [*edges, stop]

        def content(turn: int) -> object:
            steps = slice(edges[turn], edges[turn + 1])
            return stretches[steps], masks[steps].tobytes()

        def section(first: int, last: int, are_alike: bool = True) -> Section:
            bands = self.summed(edges[first], edges[last + 1])
            return Section(bands, range(first + 1, last + 2), total, are_alike)

        groups = [list(turns) for _, turns in itertools.groupby(range(total), content)]
        rows = sum(len(band.lines) for band in self.summed(start, stop)) + 1
        room = max(ROWS_FOR_A_LOOP // rows, 2)
        shown = groups if len(groups) <= room else groups[: room - 1]
        sections = [section(turns[0], turns[-1]) for turns in shown]
        if shown is not groups:
            sections.append(section(shown[-1][-1] + 1, total - 1, are_alike=False))
        return sections
