"""One warp's request to global memory: its lanes, and the 32-byte sectors that they bring in."""

from __future__ import annotations

import itertools

from gpulearn.analysis.report import LaunchReport
from gpulearn.analysis.traffic import SECTOR
from gpulearn.emulator.launch import WARP
from gpulearn.views.pictures.canvas import NOTE, SMALL, UNUSED, WASTE, WORK, Canvas, Style
from gpulearn.views.pictures.picture import Picture
from gpulearn.views.pictures.requests import Request, choose, draw_lanes
from gpulearn.views.pictures.words import bytes_name, figure
from gpulearn.views.profiles import plural

DROP, HEIGHT = 62, 24
BAR = "The bar would be full at one sector for each lane."
BREAK = 0.28  # of a sector's width, wherever memory is skipped


def sectors_of(
    report: LaunchReport, line: int | None = None, array: str | None = None, warp: int | None = None
) -> Picture:
    request = choose(report, "global", line, array, warp)
    return Picture(
        f"Sectors: {request.heading(report.launch)}",
        _caption(request),
        "A line joins each of the warp's lanes to its bytes in a row of 32-byte sectors. Bytes "
        "that are moved but not used are hatched.",
        lambda canvas: _draw(canvas, request),
    )


def _caption(request: Request) -> str:
    starts, width, moved = list(request.active.values()), request.line.width, request.cost * SECTOR
    steps = {abs(b - a) for a, b in itertools.pairwise(starts)}
    if len(starts) == 1:
        asking = f"One lane uses {plural(width, 'byte')}"
    elif steps == {0}:
        asking = f"{len(starts)} lanes use the same {plural(width, 'byte')}"
    else:
        asking = f"{len(starts)} lanes use {plural(width, 'byte')} each"
        if len(steps) == 1:
            asking += ", side by side" if steps == {width} else f", {bytes_name(min(steps))} apart"
        elif len(set(starts)) < len(starts):
            asking += f", at {len(set(starts))} different addresses"
    verdict = "the fewest that could hold them"
    if request.cost > request.fewest:
        verdict = f"where {request.fewest} could hold them"
    share = f"All {moved:,} bytes moved are used."
    if request.used_bytes < moved:
        percent = figure(100 * request.used_bytes / moved)
        share = f"Of the {moved:,} bytes moved, {request.used_bytes:,} are used ({percent}%)."
    return f"{asking}, and that moves {plural(request.cost, 'sector')}, {verdict}. {share}"


def _draw(canvas: Canvas, request: Request) -> None:
    gutter = 0 if canvas.is_narrow else 44
    left, room, width = canvas.left + gutter, canvas.room - gutter, request.line.width
    draw_lanes(canvas, request, left, room / WARP)
    numbers = sorted({start // SECTOR for start in request.active.values()})
    gaps = (1 + BREAK * (b > a + 1) for a, b in itertools.pairwise(numbers))
    places = list(itertools.accumulate(gaps, initial=0.0))
    size = min(room / (places[-1] + 1), room / 4)
    first = left + (room - size * (places[-1] + 1)) / 2
    xs = {number: first + place * size for number, place in zip(numbers, places, strict=True)}
    top = canvas.y + DROP

    def x_of(start: int) -> float:
        return xs[start // SECTOR] + start % SECTOR / SECTOR * size

    used = width / SECTOR * size
    for lane, start in request.active.items():
        ends = [(left + (lane + 0.5) * room / WARP, canvas.y), (x_of(start) + used / 2, top - 5)]
        canvas.line(ends, Style(stroke="blue", weight=0.8))
    starts = sorted(set(request.active.values()))
    for number, x in xs.items():
        if sum(start // SECTOR == number for start in starts) * width < SECTOR:
            canvas.box(x, top, size, HEIGHT, WASTE)
    frame = Style(stroke="ink", weight=1.5) if size > 24 else Style(stroke="faint", weight=0.8)
    for x in xs.values():
        canvas.box(x, top, size, HEIGHT + 7, frame, "sector")
    for start in starts:  # they stand out of the frames, or a sliver would hide behind an edge
        style = Style("blue", "paper", 0.8) if used > 6 else WORK
        canvas.box(x_of(start), top - 5, max(used, 2), HEIGHT + 5, style, "used")
    if gutter:
        canvas.text(left - 6, top + HEIGHT / 2, "sectors", SMALL, "end")
    canvas.y = top + HEIGHT + 7
    firsts = {start // SECTOR: start for start in reversed(starts)}
    _name_elements(canvas, request, [(x_of(firsts[n]), firsts[n]) for n in numbers])
    _draw_total(canvas, request, left, room)
    entries = [(WORK, f"used: {plural(request.used_bytes, 'byte')}")]
    if spare := request.cost * SECTOR - request.used_bytes:
        entries.append((WASTE, f"moved and not used: {plural(spare, 'byte')}"))
    canvas.key(entries + [(UNUSED, "idle lane")] * (len(request.active) < WARP))
    breaks = " A gap stands for memory that is skipped." * (places[-1] > len(numbers) - 1)
    cache = " A cache may keep the unused bytes for a later request." * (spare > 0)
    canvas.paragraph(f"Each frame is a sector, which moves whole.{breaks} {BAR}{cache}", NOTE)


def _draw_total(canvas: Canvas, request: Request, left: float, room: float) -> None:
    """The full width is a sector for each lane, so that two pictures can be compared."""
    y, scale = canvas.y + 8, room / (WARP * SECTOR)
    used, moved = request.used_bytes * scale, request.cost * SECTOR * scale
    canvas.box(left, y, room, 12, Style("wash"))
    canvas.box(left, y, used, 12, WORK)
    if moved > used:
        canvas.box(left + used, y, moved - used, 12, WASTE)
    if left > canvas.left:
        canvas.text(left - 6, y + 6, "moved", SMALL, "end")
    canvas.y += 24


def _name_elements(canvas: Canvas, request: Request, places: list[tuple[float, int]]) -> None:
    free = 0.0
    for x, start in places:
        name = SMALL.cut(request.line.region.element(start), 150)
        if x >= free and x + SMALL.width(name) < canvas.right + 6:
            canvas.line([(x + 1, canvas.y), (x + 1, canvas.y + 5)], Style(stroke="faint"))
            canvas.text(x, canvas.y + 12, name, SMALL)
            free = x + SMALL.width(name) + 10
    canvas.y += 20
