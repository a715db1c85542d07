"""A small launch in one dimension: a row of threads, with arrows from and to their elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpulearn.analysis.report import LaunchReport
from gpulearn.analysis.tracing.coverage import Reach
from gpulearn.analysis.tracing.touches import are_all
from gpulearn.emulator.launch import Launch
from gpulearn.views.pictures.canvas import BODY, BOLD, NOTE, TROUBLE, UNUSED, Canvas, Font, Style
from gpulearn.views.pictures.panels import PARTICIPLES, TONES
from gpulearn.views.pictures.words import axes_of, team

MOST_THREADS, MOST_ARROWS = 40, 128
SMALLEST_CELL, LARGEST_CELL, GAP = 17, 42, 46
Links = frozenset[tuple[int, int]]  # of a thread, counting through the grid, and an element


@dataclass(frozen=True)
class Arrows:
    """The arrays of one side share their arrows, so threads must use them alike."""

    launch: Launch
    reads: Sequence[Reach]
    writes: Sequence[Reach]
    inward: Links
    outward: Links

    @classmethod
    def of(cls, report: LaunchReport, reaches: Sequence[Reach]) -> Arrows | None:
        launch = report.launch
        is_flat = axes_of(launch.grid) == axes_of(launch.block) == 1 and team(launch) == "block"
        is_small = launch.blocks * launch.block_threads <= MOST_THREADS and are_all(report.touches)
        if not (
            is_flat and is_small and all(it.is_plain and it.space == "global" for it in reaches)
        ):
            return None
        reads = [it for it in reaches if it.kind == "read"]
        writes = [it for it in reaches if it.kind != "read"]
        sides = [{_links(report, it) for it in side} or {frozenset()} for side in (reads, writes)]
        if any(len(side) > 1 or len(min(side)) > MOST_ARROWS for side in sides):
            return None
        return cls(launch, reads, writes, *map(min, sides))

    @property
    def _columns(self) -> range:
        ends = [element for _, element in self.inward | self.outward]
        ends += [0, self.launch.blocks * self.launch.block_threads - 1]
        ends += [it.size - 1 for it in (*self.reads, *self.writes)]
        return range(min(ends), max(ends) + 1)

    def _gutter(self, canvas: Canvas) -> float:
        return 72 if canvas.is_narrow else 92

    def fits(self, canvas: Canvas) -> bool:
        return len(self._columns) * SMALLEST_CELL <= canvas.room - self._gutter(canvas)

    def draw(self, canvas: Canvas) -> None:
        columns, gutter = self._columns, self._gutter(canvas)
        cell = min((canvas.room - gutter) // len(columns), LARGEST_CELL)
        rows = _Rows(canvas, self.launch, canvas.left + gutter - columns.start * cell, cell)
        canvas.y += 4
        for reach in self.reads:
            rows.array(reach, self.inward)
        if self.reads:
            rows.arrows([(element, thread) for thread, element in self.inward], self.reads, 0)
        rows.threads({thread for thread, _ in self.inward | self.outward})
        if self.writes:
            rows.arrows(list(self.outward), self.writes, 1)
        for reach in self.writes:
            rows.array(reach, self.outward)
        entries = [(Style(TONES[0], "rule"), "at work, or touched"), (UNUSED, "idle, or untouched")]
        has_strays = any(it.strays for it in (*self.reads, *self.writes))
        canvas.y += 4
        canvas.key(entries + [(TROUBLE, "outside the array")] * has_strays)


def _links(report: LaunchReport, reach: Reach) -> Links:
    lanes, size = report.launch.block_lanes, report.launch.block_threads
    return frozenset(
        (thread // lanes * size + thread % lanes, element)
        for touch in report.touches
        if touch.kind == reach.kind and touch.array in reach.names
        for thread, element in zip(touch.threads.tolist(), touch.elements.tolist(), strict=True)
    )


@dataclass
class _Rows:
    canvas: Canvas
    launch: Launch
    origin: float
    cell: float
    height: int = 28

    def _cell(self, column: int, y: float, text: int, style: Style, role: str) -> None:
        x, font = self.origin + column * self.cell, Font(12 if self.cell > 22 else 10)
        self.canvas.box(x, y, self.cell, self.height, style, role)
        font = font.but("faint") if style is UNUSED else font
        self.canvas.text(x + self.cell / 2, y + self.height / 2, text, font, "middle")

    def _tone(self, thread: int) -> Style:
        return Style(TONES[thread // self.launch.block_threads % 2], "paper")

    def array(self, reach: Reach, links: Links) -> None:
        canvas, firsts = self.canvas, {at: thread for thread, at in sorted(links, reverse=True)}
        room = self.origin + min([0, *firsts]) * self.cell - canvas.left - 6
        canvas.text(canvas.left, canvas.y + 7, BOLD.cut(reach.names[0], room), BOLD)
        canvas.text(canvas.left, canvas.y + 21, PARTICIPLES[reach.kind], NOTE)
        for element in range(reach.size):
            if element in firsts:
                self._cell(element, canvas.y, element, self._tone(firsts[element]), "touched")
            else:
                self._cell(element, canvas.y, element, UNUSED, "untouched")
        for element in sorted(firsts.keys() - range(reach.size)):
            self._cell(element, canvas.y, element, TROUBLE, "outside")
        canvas.y += self.height + 3

    def threads(self, busy: set[int]) -> None:
        canvas, size = self.canvas, self.launch.block_threads
        top, width = canvas.y + 17, size * self.cell
        canvas.text(canvas.left, top + self.height / 2, "threadIdx.x", BODY)
        for thread in range(self.launch.blocks * size):
            style = self._tone(thread) if thread in busy else UNUSED
            self._cell(thread, top, thread % size, style, "thread")
        is_roomy = width >= NOTE.width(f"block {self.launch.blocks}") + 4
        if not is_roomy:
            canvas.text(canvas.left, canvas.y + 9, "block", BODY)
        for block in range(self.launch.blocks):
            x, name = self.origin + block * width, f"block {block}" if is_roomy else block
            canvas.box(x, canvas.y, width, self.height + 17, Style(stroke="ink", weight=2))
            canvas.text(x + width / 2, canvas.y + 9, name, NOTE.but("ink"), "middle")
        canvas.y = top + self.height + 3

    def arrows(self, pairs: list[tuple[int, int]], arrays: Sequence[Reach], side: int) -> None:
        """Each pair is a column above and one below. `side` says which of them is the element."""
        top, size = self.canvas.y - 2, min(it.size for it in arrays)
        for pair in sorted(pairs):
            is_inside = 0 <= pair[side] < size
            style = Style(stroke="faint") if is_inside else Style("", "orange", 1.4, dashed=True)
            above, below = (self.origin + (column + 0.5) * self.cell for column in pair)
            self.canvas.arrow((above, top), (below, top + GAP), style, "access")
        self.canvas.y += GAP - 1
