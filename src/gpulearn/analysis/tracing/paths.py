"""The way that a few warps took through a kernel, and which of their lanes took each step."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from gpulearn.emulator.events import Observer, Site, Tally
from gpulearn.emulator.lanes import Group, Lanes, Mask
from gpulearn.emulator.launch import WARP
from gpulearn.findings import Location

MOST_STEPS = 4096  # for one batch of blocks
FIRST_WARPS = 32  # are kept whatever they do, so that a caller may choose among them
MOST_SPLITS = 16
_DEED = re.compile(
    r"(?!ld\.param|st\.param|bra\.uni)(ld|st|atom|red|cp|bra|brx|bar|shfl|vote|w?mma)"
    r"|(add|sub|mul|fma|div|sqrt|ex2|lg2|sin|cos)\..*f(16|32|64)"
)


@dataclass(frozen=True, eq=False)
class Stretch:
    """Straight-line code. Compilers scatter a line's sums of indices, but not its `deeds`."""

    instructions: int
    lines: tuple[Location | None, ...]  # in the order that they end
    deeds: frozenset[Location | None]  # the lines that use memory, branch or do FLOPs here


@dataclass(frozen=True)
class Path:
    """`masks` has a bit for each lane that ran each of `stretches`. Warps count through the grid.

    `idle` sums, over its instructions, the lanes that sat one out.
    """

    warp: int
    stretches: list[Stretch]
    masks: Lanes
    splits: tuple[Location | None, ...]  # the branches at which its lanes parted
    idle: int
    is_whole: bool


class Paths(Observer):
    """Keeps the first warps, and for each branch the split warp that left most lanes idle."""

    def __init__(self) -> None:
        self._paths: list[Path] = []
        self._stretches: dict[Tally, Stretch] = {}
        self._drawn: set[Location | None] = set()
        self._start(0)

    def _start(self, first_thread: int) -> None:
        self._first_warp, self._is_whole = first_thread // WARP, True
        self._steps: list[tuple[Tally, Lanes]] = []
        self._splits: dict[Location | None, Mask] = {}

    def on_batch(self, first_thread: int, lanes: int) -> None:
        self._keep()
        self._start(first_thread)

    def on_run(self, tally: Tally, group: Group) -> None:
        # A predicated instruction comes again with no count: its warp ran it as one.
        if tally.per_warp["warp_instructions"]:
            self._is_whole = len(self._steps) < MOST_STEPS
            if self._is_whole:
                self._steps.append((tally, group.warp_bits))

    def on_branch(self, site: Site, taken: Group, not_taken: Group) -> None:
        if len(self._steps) < MOST_STEPS:
            split = (taken.warp_bits != 0) & (not_taken.warp_bits != 0)
            if split.any():
                self._splits[site.location] = split | self._splits.get(site.location, False)

    def _stretch(self, tally: Tally) -> Stretch:
        if tally not in self._stretches:
            sites = [part.site for part in tally.parts if part.site]
            lines = dict.fromkeys(site.location for site in reversed(sites))
            deeds = frozenset(site.location for site in sites if _DEED.match(site.instruction))
            count = tally.per_warp["warp_instructions"]
            self._stretches[tally] = Stretch(count, tuple(reversed(lines)) or (None,), deeds)
        return self._stretches[tally]

    def _keep(self) -> None:
        fresh = [at for at in self._splits if at not in self._drawn]
        fresh = fresh[: MOST_SPLITS - len(self._drawn)]
        if not self._steps or (self._first_warp and not fresh):
            return
        masks = np.stack([bits for _, bits in self._steps])
        lengths = np.array([tally.per_warp["warp_instructions"] for tally, _ in self._steps])
        active = np.bitwise_count(masks)
        idle = lengths @ np.where(active > 0, active[0] - active, 0)
        chosen = {int(np.argmax(np.where(self._splits[at], idle, -1))) for at in fresh}
        chosen |= set(range(0 if self._first_warp else min(FIRST_WARPS, masks.shape[1])))
        self._drawn.update(fresh)
        stretches = [self._stretch(tally) for tally, _ in self._steps]
        for warp in sorted(chosen):
            taken = np.flatnonzero(masks[:, warp])
            self._paths.append(
                Path(
                    self._first_warp + warp,
                    [stretches[step] for step in taken.tolist()],
                    masks[taken, warp],
                    tuple(at for at, split in self._splits.items() if split[warp]),
                    int(idle[warp]),
                    self._is_whole,
                )
            )

    def finish(self) -> list[Path]:
        self._keep()
        return self._paths
