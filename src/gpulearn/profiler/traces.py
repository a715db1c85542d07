"""Records the traces that figures are drawn from. Their size is bounded, whatever the launch."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from gpulearn.emulator.events import (
    Access,
    AccessKind,
    Observer,
    OutOfBounds,
    Site,
    Tally,
    Transfer,
)
from gpulearn.emulator.lanes import ActiveMask, Indices, Lanes, Mask
from gpulearn.emulator.launch import Kernel, Launch
from gpulearn.emulator.regions import Region
from gpulearn.findings import Location
from gpulearn.profiler.coverage import ArrayCoverage, Coverage
from gpulearn.profiler.transactions import IDLE, MachineAccesses
from gpulearn.target import WARP

MAX_STEPS = 4096  # for one batch of blocks
TRACED_WARPS = 32  # are kept whatever they do, so that a caller may choose among them
MAX_SPLITS = 16
_MAIN_WORK = re.compile(
    r"(?!ld\.param|st\.param|bra\.uni)(ld|st|atom|red|cp|bra|brx|bar|shfl|vote|w?mma)"
    r"|(add|sub|mul|fma|div|sqrt|ex2|lg2|sin|cos)\..*f(16|32|64)"
)

MAX_LINES = 96
FIRST_ITERATIONS = 16  # of a line are sampled, and then those whose number is a power of two
FIRST_WARPS, LATER_WARPS = 32, 2  # in a line's first iteration, and in each later one

MAX_ELEMENT_ACCESSES = 1 << 16
_OVERHEAD = 16  # what a touch costs besides its elements, in elements


@dataclass(frozen=True, eq=False)
class Segment:
    """A run of straight-line code.

    Compilers scatter a line's index arithmetic, but not its memory accesses, branches and FLOPs, so
    the lines that have those are kept apart.
    """

    instructions: int
    lines: tuple[Location | None, ...]  # in the order that they end
    deeds: frozenset[Location | None]  # the lines that use memory, branch or do FLOPs here


@dataclass(frozen=True)
class WarpPath:
    """The path of one warp through a kernel.

    `masks` has a bit for each lane that ran each of `stretches`. Warps count through the grid.
    `idle` sums, over its instructions, the lanes that sat one out.
    """

    warp: int
    stretches: list[Segment]
    masks: Lanes
    splits: tuple[Location | None, ...]  # the branches at which its lanes parted
    idle: int
    is_whole: bool


class PathRecorder(Observer):
    """Records the paths of the first warps, and for each branch the warp with most idle lanes."""

    def __init__(self) -> None:
        self._paths: list[WarpPath] = []
        self._stretches: dict[Tally, Segment] = {}
        self._drawn: set[Location | None] = set()
        self._start(0)

    def _start(self, first_thread: int) -> None:
        self._first_warp, self._is_whole = first_thread // WARP, True
        self._steps: list[tuple[Tally, Lanes]] = []
        self._splits: dict[Location | None, Mask] = {}

    def on_batch(self, first_thread: int, lanes: int) -> None:
        self._keep()
        self._start(first_thread)

    def on_run(self, tally: Tally, group: ActiveMask) -> None:
        # A predicated instruction comes again with no count: its warp ran it as one.
        if tally.per_warp["warp_instructions"]:
            self._is_whole = len(self._steps) < MAX_STEPS
            if self._is_whole:
                self._steps.append((tally, group.warp_bits))

    def on_branch(self, site: Site, taken: ActiveMask, not_taken: ActiveMask) -> None:
        if len(self._steps) < MAX_STEPS:
            split = (taken.warp_bits != 0) & (not_taken.warp_bits != 0)
            if split.any():
                self._splits[site.location] = split | self._splits.get(site.location, False)

    def _stretch(self, tally: Tally) -> Segment:
        if tally not in self._stretches:
            sites = [part.site for part in tally.parts if part.site]
            lines = dict.fromkeys(site.location for site in reversed(sites))
            deeds = frozenset(site.location for site in sites if _MAIN_WORK.match(site.instruction))
            count = tally.per_warp["warp_instructions"]
            self._stretches[tally] = Segment(count, tuple(reversed(lines)) or (None,), deeds)
        return self._stretches[tally]

    def _keep(self) -> None:
        fresh = [at for at in self._splits if at not in self._drawn]
        fresh = fresh[: MAX_SPLITS - len(self._drawn)]
        if not self._steps or (self._first_warp and not fresh):
            return
        masks = np.stack([bits for _, bits in self._steps])
        lengths = np.array([tally.per_warp["warp_instructions"] for tally, _ in self._steps])
        active = np.bitwise_count(masks)
        idle = lengths @ np.where(active > 0, active[0] - active, 0)
        chosen = {int(np.argmax(np.where(self._splits[at], idle, -1))) for at in fresh}
        chosen |= set(range(0 if self._first_warp else min(TRACED_WARPS, masks.shape[1])))
        self._drawn.update(fresh)
        stretches = [self._stretch(tally) for tally, _ in self._steps]
        for warp in sorted(chosen):
            taken = np.flatnonzero(masks[:, warp])
            self._paths.append(
                WarpPath(
                    self._first_warp + warp,
                    [stretches[step] for step in taken.tolist()],
                    masks[taken, warp],
                    tuple(at for at, split in self._splits.items() if split[warp]),
                    int(idle[warp]),
                    self._is_whole,
                )
            )

    def finish(self) -> list[WarpPath]:
        """Return the recorded paths."""
        self._keep()
        return self._paths


@dataclass
class Requests:
    """One line's accesses of one kind and width, to one array. It made `count` in all.

    Each sample is a warp's number, and a byte offset or IDLE for each lane. `region` has no data,
    and serves to name elements.
    """

    location: Location | None
    kind: AccessKind
    width: int
    region: Region
    count: int = 0
    executions: int = 0
    samples: list[tuple[int, Indices]] = field(default_factory=list)
    is_merged: bool = False  # ptxas made one wide access of several in the PTX


class RequestSampler(Observer):
    """Samples the addresses that warps request, for each line that accesses memory."""

    def __init__(self, kernel: Kernel) -> None:
        self._machine = MachineAccesses(kernel)
        self._counts: dict[object, Fraction] = defaultdict(Fraction)
        self._lines: dict[object, Requests] = {}
        self._first_warp = 0

    def on_batch(self, first_thread: int, lanes: int) -> None:
        self._first_warp = first_thread // WARP

    def on_access(self, access: Access) -> None:
        transfer, region = access.transfer, access.region
        is_counted = not transfer.asynchronous and transfer.kind != "atomic"
        if region.space != "global" and not (region.space == "shared" and is_counted):
            return
        for made, share in self._machine.of(access):
            self._add(made, share, is_merged=made.transfer.width > transfer.width)

    def _add(self, access: Access, share: Fraction, *, is_merged: bool) -> None:
        transfer, region = access.transfer, access.region
        key = (transfer.site.location, transfer.kind, transfer.width, region.address)
        if key not in self._lines:
            if len(self._lines) == MAX_LINES:
                return
            nothing = np.empty(0, np.uint8)
            names = Region(region.space, region.address, nothing, region.size, 1, region.arrays)
            self._lines[key] = Requests(*key[:3], names, is_merged=is_merged)
        line = self._lines[key]
        self._counts[key] += share * access.group.warps
        line.executions += 1
        if line.executions <= FIRST_ITERATIONS or line.executions.bit_count() == 1:
            self._sample(line, access, FIRST_WARPS if line.executions == 1 else LATER_WARPS)

    def _sample(self, line: Requests, access: Access, max_warps: int) -> None:
        group, stride = access.group, access.region.stride
        warps = np.flatnonzero(group.warp_bits)[:max_warps]
        lanes = group.lanes[: np.searchsorted(group.lanes, (warps[-1] + 1) * WARP)]
        starts = access.starts[: lanes.size]
        rows = np.full((warps.size, WARP), IDLE)
        rows[np.searchsorted(warps, lanes // WARP), lanes % WARP] = (
            starts % stride if stride else starts
        )
        line.samples += zip((warps + self._first_warp).tolist(), rows, strict=True)

    def finish(self) -> list[Requests]:
        """Return each line's samples."""
        return [
            replace(line, count=math.ceil(self._counts[key])) for key, line in self._lines.items()
        ]


@dataclass(frozen=True)
class ElementAccess:
    """The elements of one array that threads reached with one instruction, in bounds or not."""

    array: str
    length: int
    kind: AccessKind
    threads: Indices
    elements: Indices


class AccessRecorder(Observer):
    """Records a launch's first global accesses, thread by thread: all, if it is small."""

    def __init__(self) -> None:
        self.touches: list[ElementAccess] = []
        self._room, self._first_thread = MAX_ELEMENT_ACCESSES, 0

    def on_batch(self, first_thread: int, lanes: int) -> None:
        self._first_thread = first_thread

    def on_access(self, access: Access) -> None:
        if self._room > 0:
            self._add(access.region, access.transfer, access.group.lanes, access.starts)

    def on_out_of_bounds(self, event: OutOfBounds) -> None:
        if self._room > 0:
            self._add(event.region, event.transfer, event.lanes, event.offsets)

    def _add(self, region: Region, transfer: Transfer, lanes: Indices, offsets: Indices) -> None:
        if region.space == "global" and (array := region.array_at(int(offsets[0]))):
            each = max(transfer.width // array.itemsize, 1)  # a vector access reaches several
            threads = (lanes + self._first_thread).repeat(each)
            elements = (offsets[:, None] // array.itemsize + np.arange(each)).ravel()
            self._room -= elements.size + _OVERHEAD
            length = region.size // array.itemsize
            self.touches.append(ElementAccess(array.name, length, transfer.kind, threads, elements))


def is_complete(touches: list[ElementAccess]) -> bool:
    """Return whether there was room for every access of the launch."""
    return sum(touch.elements.size + _OVERHEAD for touch in touches) < MAX_ELEMENT_ACCESSES


@dataclass(frozen=True)
class LaunchTrace:
    """Everything that was recorded of a launch for its figures."""

    touches: list[ElementAccess] = field(default_factory=list)
    reaches: list[ArrayCoverage] = field(default_factory=list)
    paths: list[WarpPath] = field(default_factory=list)
    requests: list[Requests] = field(default_factory=list)


class Tracer:
    """Holds the observers that trace a launch."""

    def __init__(self, launch: Launch) -> None:
        self._touches, self._coverage = AccessRecorder(), Coverage(launch)
        self._paths, self._sampler = PathRecorder(), RequestSampler(launch.kernel)
        self.observers: list[Observer] = [self._touches, self._coverage, self._paths, self._sampler]

    def finish(self) -> LaunchTrace:
        """Return what the observers recorded."""
        return LaunchTrace(
            self._touches.touches,
            self._coverage.finish(),
            self._paths.finish(),
            self._sampler.finish(),
        )
