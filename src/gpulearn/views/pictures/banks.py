"""One warp's access to shared memory, on the 32 banks, with a row for each wavefront."""

from __future__ import annotations

from gpulearn.analysis.report import LaunchReport
from gpulearn.analysis.traffic import BANKS
from gpulearn.views.pictures.canvas import NOTE, SMALL, TROUBLE, UNUSED, WORK, Canvas, Font, Style
from gpulearn.views.pictures.picture import Picture
from gpulearn.views.pictures.requests import Request, choose, draw_lanes
from gpulearn.views.pictures.wavefronts import WORD, Phase, phases
from gpulearn.views.profiles import plural

DROP = 50
MERGED = "ptxas merges neighboring accesses of this line into one. "


def banks_of(
    report: LaunchReport, line: int | None = None, array: str | None = None, warp: int | None = None
) -> Picture:
    request = choose(report, "shared", line, array, warp)
    dealt = phases(request.active, request.line.width)
    return Picture(
        f"Banks: {request.heading(report.launch)}",
        MERGED * request.line.is_merged + _caption(request, dealt),
        "A line joins each of the warp's lanes to one of the 32 banks. Under the banks, each row "
        "is a wavefront, and shows the lanes that it serves.",
        lambda canvas: _draw(canvas, request, dealt),
    )


def _caption(request: Request, dealt: list[Phase]) -> str:
    total, width = sum(len(it.wavefronts) for it in dealt), request.line.width
    worst = max(dealt, key=lambda it: len(it.wavefronts))
    takes = f"This access takes {plural(total, 'wavefront')}"
    if len(dealt) > 1:
        takes = (
            f"Accesses of {width} bytes are served {len(worst.lanes)} lanes at a time, and this "
            f"one takes {total} wavefronts"
        )
    if len(worst.wavefronts) == 1:
        shares = any(len(it) > 1 for phase in dealt for it in phase.wavefronts[0].values())
        why = "Lanes that want the same word get it together" if shares else "No two lanes meet"
        return f"{takes}. {why}{'' if shares else ' in a bank'}, so there is no conflict."
    bank = min(worst.wavefronts[-1])
    first, second = (request.active[it[bank][0]] for it in worst.wavefronts[:2])
    element = request.line.region.element
    return (
        f"{takes}, where {len(dealt)} would do. A bank serves one word at a time, and bank {bank} "
        f"is asked for {len(worst.wavefronts)} different ones, "
        f"{'such as ' if len(worst.wavefronts) > 2 else ''}{element(first)} and {element(second)}."
    )


def _draw(canvas: Canvas, request: Request, dealt: list[Phase]) -> None:
    gutter = 18 if canvas.is_narrow else 72
    left, pitch = canvas.left + gutter, (canvas.room - gutter) / BANKS
    span = max(request.line.width // WORD, 1)
    draw_lanes(canvas, request, left, pitch)
    for lane, start in request.active.items():
        x = left + (start // WORD % BANKS + span / 2) * pitch
        ends = [(left + (lane + 0.5) * pitch, canvas.y), (x, canvas.y + DROP)]
        canvas.line(ends, Style(stroke="blue", weight=0.8))
    canvas.y += DROP
    for bank in range(0, BANKS, 4 if canvas.is_narrow else 1):
        canvas.text(left + (bank + 0.5) * pitch, canvas.y + 8, bank, SMALL.but("ink"), "middle")
    if not canvas.is_narrow:
        canvas.text(left - 6, canvas.y + 8, "bank", SMALL, "end")
    canvas.y += 17
    total, number = sum(len(it.wavefronts) for it in dealt), 0
    height = 20 if total <= 8 else 12
    for phase in dealt:
        for turn, wavefront in enumerate(phase.wavefronts):
            number += 1
            name = number if canvas.is_narrow or number > 1 else "wavefront 1"
            canvas.text(left - 6, canvas.y + height / 2, name, SMALL, "end")
            canvas.box(left, canvas.y, pitch * BANKS, height - 1, Style("wash"), "wavefront")
            for bank, lanes in wavefront.items():
                box = (left + bank * pitch + 0.7, canvas.y, span * pitch - 1.4, height - 1)
                _draw_word(canvas, box, lanes, is_late=turn > 0)
            canvas.y += height
        canvas.y += 5
    entries = [(WORK, "served at once")]
    entries += [(TROUBLE, "had to wait for its bank")] * (total > len(dealt))
    canvas.key([*entries, (UNUSED, "idle")])
    notes = "Each row is a wavefront. Banks count from the start of the array."
    notes = "Lanes are above, and banks below. " * canvas.is_narrow + notes
    if span * pitch > 16:
        notes += " A cell names the lane served"
        notes += ", and ×n is n lanes that share a word." if canvas.count("shared") else "."
    canvas.paragraph(notes, NOTE)


def _draw_word(
    canvas: Canvas, box: tuple[float, float, float, float], lanes: list[int], is_late: bool
) -> None:
    x, y, w, h = box
    style = Style("sand", "orange", 0.9, dashed=True) if is_late else WORK
    canvas.box(x, y, w, h, style, "shared" if len(lanes) > 1 else "word")
    text, font = f"×{len(lanes)}" if len(lanes) > 1 else str(lanes[0]), Font(9.5)
    if w > 14:
        canvas.text(x + w / 2, y + h / 2, text, font if is_late else font.but("paper"), "middle")
