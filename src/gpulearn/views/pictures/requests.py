"""Picks one warp's request to memory: by default the worst, on the line that wastes most."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpulearn.analysis import traffic
from gpulearn.analysis.report import LaunchReport
from gpulearn.analysis.tracing.requests import Requests
from gpulearn.emulator.events import VERBS
from gpulearn.emulator.lanes import Group, Indices
from gpulearn.emulator.launch import WARP, Launch
from gpulearn.views.pictures.canvas import CODE, SMALL, UNUSED, Canvas, Font, Style
from gpulearn.views.pictures.picture import NothingToDrawError
from gpulearn.views.pictures.wavefronts import phases
from gpulearn.views.pictures.words import listed, spans, warp_name


@dataclass(frozen=True)
class Request:
    """`starts` has a byte offset for each lane, or IDLE."""

    line: Requests
    warp: int
    starts: Indices

    @cached_property
    def active(self) -> dict[int, int]:
        return {lane: at for lane, at in enumerate(self.starts.tolist()) if at != traffic.IDLE}

    @property
    def array(self) -> str:
        return self.line.region.name_at(min(self.active.values()))

    @property
    def used_bytes(self) -> int:
        return len(set(self.active.values())) * self.line.width

    @cached_property
    def cost(self) -> int:
        """Sectors of global memory, or wavefronts of shared memory."""
        group = Group(self.starts != traffic.IDLE)
        if self.line.region.space == "global":
            return traffic.sectors(group, self.starts[group.mask])
        return traffic.wavefronts(group, self.starts[group.mask], self.line.width)

    @cached_property
    def fewest(self) -> int:
        if self.line.region.space == "global":
            return -(-self.used_bytes // traffic.SECTOR)
        return len(phases(self.active, self.line.width))

    def heading(self, launch: Launch) -> str:
        return f"{warp_name(launch, self.warp)} {VERBS[self.line.kind]} {self.array}"


def choose(
    report: LaunchReport, space: str, line: int | None, array: str | None, warp: int | None
) -> Request:
    name = report.launch.kernel.name
    lines = [it for it in report.trace.requests if it.region.space == space]
    found = [Request(it, *sample) for it in lines for sample in it.samples]
    if not found:
        raise NothingToDrawError(f"No access to {space} memory was traced in {name}.")
    if line is not None:
        known = listed(sorted(it.location.line for it in lines if it.location), 12) or "none"
        if not (
            found := [it for it in found if it.line.location and it.line.location.line == line]
        ):
            message = f"Line {line} of {name} makes no access to {space} memory. These do: {known}."
            raise NothingToDrawError(message)
    if array is not None:
        known = listed((it.array for it in found), 12)
        named = [it for it in found if it.array == array]
        aliased = [it for it in found if any(a.name == array for a in it.line.region.arrays)]
        if not (found := named or aliased):
            raise NothingToDrawError(f"No {space} array there is named {array!r}. Try {known}.")
    if warp is not None:
        known = spans([it.warp for it in found])
        if not (found := [it for it in found if it.warp == warp]):
            raise NothingToDrawError(f"No such request of warp {warp} was traced. Try {known}.")
    by_line: dict[int, list[Request]] = {}
    for request in found:
        by_line.setdefault(id(request.line), []).append(request)

    def waste(samples: list[Request]) -> tuple[float, float]:
        excess = np.mean([it.cost - it.fewest for it in samples])
        count = samples[0].line.count
        return float(excess * count), float(np.mean([it.cost for it in samples]) * count)

    samples = max(by_line.values(), key=waste)
    return max(samples, key=lambda it: (it.cost - it.fewest, len(it.active)))


def draw_lanes(canvas: Canvas, request: Request, left: float, pitch: float) -> None:
    """The request's source line, and under it the warp's lanes."""
    if place := request.line.location:
        canvas.text(canvas.left, canvas.y + 4, f"line {place.line}: {place.text}", CODE)
        canvas.y += 20
    is_roomy = pitch >= 16
    if not is_roomy:
        for lane in (0, 8, 16, 24, 31):
            canvas.text(left + (lane + 0.5) * pitch, canvas.y + 5, lane, SMALL, "middle")
        canvas.y += 12
    if left > canvas.left + 30:
        canvas.text(left - 6, canvas.y + 9, "lane", SMALL, "end")
    for lane in range(WARP):
        style = Style("sky", "paper") if lane in request.active else UNUSED
        canvas.box(left + lane * pitch, canvas.y, pitch, 18, style, "lane")
    for lane in range(WARP * is_roomy):
        font = Font(10) if lane in request.active else SMALL
        canvas.text(left + (lane + 0.5) * pitch, canvas.y + 9, lane, font, "middle")
    canvas.y += 18
