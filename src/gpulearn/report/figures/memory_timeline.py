"""Device memory through a run, in layers by the line that asked for it."""

from __future__ import annotations

import itertools
from pathlib import PurePath

from gpulearn.device.emulated import TOTAL_MEMORY
from gpulearn.device.memory_timeline import Moment, Refusal, Timeline
from gpulearn.findings import Location
from gpulearn.report.figures.canvas import (
    BODY,
    BOLD,
    CODE,
    NOTE,
    SMALL,
    WASTE,
    Canvas,
    Point,
    Style,
)
from gpulearn.report.figures.picture import NothingToDrawError, Picture
from gpulearn.text import byte_unit, format_bytes, format_number

TONES = ("sky", "gold", "violet", "teal", "mist")  # each layer has a letter as well
LETTERS = "ABCDE"
HEIGHT = 210
LIMIT = Style(stroke="orange", weight=1.6, dashed=True)


def memory_of(timeline: Timeline) -> Picture:
    if not timeline.peak.total and not timeline.refusal:
        raise NothingToDrawError("No device memory was allocated.")
    chart = _Chart(timeline)
    return Picture(
        "Device memory, in the order of allocations and frees",
        chart.caption(),
        "A chart of the bytes held, in layers by the line that allocated them, with the peak "
        "marked and a table of what each line held then.",
        chart.draw,
    )


class _Chart:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline, self.peak = timeline, timeline.peak
        held = self.peak.held
        largest = sorted(range(1, len(held)), key=lambda line: -held[line])[: len(TONES)]
        # The steadiest lie lowest, so that weights make a floor and a leak makes a wedge.
        self.layers = sorted((line for line in largest if held[line] > 0), key=self._unrest)
        files = {timeline.lines[line].file for line in self.layers}
        self.name_files = len(files) > 1

    def _unrest(self, line: int) -> tuple[int, int]:
        sizes = [self._held(moment, [line]) for moment in self.timeline.moments]
        return sum(max(before - after, 0) for before, after in itertools.pairwise(sizes)), line

    def _name(self, place: Location) -> str:
        return f"{PurePath(place.file).name}, " * self.name_files + f"line {place.line}"

    def caption(self) -> str:
        timeline, peak = self.timeline, self.peak
        size, blame = format_bytes(peak.total), ""
        if self.layers:
            line = max(self.layers, key=peak.held.__getitem__)
            share = peak.held[line] / peak.total
            whole = f"the {size} at the peak" if timeline.refusal else "that"
            blame = f" Of {whole}, {self._name(timeline.lines[line])} allocated {share:.0%}."
        if refusal := timeline.refusal:
            who = self._name(refusal.line) if refusal.line.line else "something"
            return (
                f"Memory ran out when {who} asked for {format_bytes(refusal.size)}, with "
                f"{format_bytes(refusal.moment.total)} held and {format_bytes(timeline.limit)} "
                f"allowed.{self._cache_words(refusal)}{blame}"
            )
        limit = "the cap of" if timeline.limit < TOTAL_MEMORY else "the emulated card's"
        share = peak.total / max(timeline.limit, 1)
        used = f"{share:.0%}" if share >= 0.01 else "under 1%"
        return (
            f"The peak is {size}, which is {used} of {limit} {format_bytes(timeline.limit)}.{blame}"
        )

    def _is_the_caches_doing(self, refusal: Refusal) -> bool:
        return bool(refusal.segment) and refusal.moment.total + refusal.size <= self.timeline.limit

    def _cache_words(self, refusal: Refusal) -> str:
        if not self._is_the_caches_doing(refusal):
            return ""
        spare = f", as the other {format_bytes(refusal.spare)} reserved had no piece large enough"
        spare *= refusal.spare >= refusal.size
        return f" It needed a new segment of {format_bytes(refusal.segment)}{spare}."

    def _wanted(self, refusal: Refusal) -> tuple[int, int]:
        """Where the refused request would have begun and ended."""
        if not self._is_the_caches_doing(refusal):
            return refusal.moment.total, refusal.moment.total + refusal.size
        reserved = refusal.moment.total + refusal.spare
        return reserved, reserved + refusal.segment

    def draw(self, canvas: Canvas) -> None:
        timeline, refusal = self.timeline, self.timeline.refusal
        # A limit or a request far above the peak would flatten everything else.
        shows_limit = bool(refusal) or timeline.limit <= 3 * self.peak.total
        tallest = max(self.peak.total, timeline.limit * shows_limit, 1)
        if refusal:
            tallest = max(tallest, min(self._wanted(refusal)[1], 2 * tallest))
        self.ceiling = tallest * 1.1
        self.left, self.right = canvas.left + 34.0, canvas.right - 10.0 * bool(refusal)
        self.bottom = canvas.y + 30 + HEIGHT
        self._draw_axes(canvas, tallest)
        self._draw_layers(canvas)
        if shows_limit:
            y = self._y(timeline.limit)
            canvas.line([(self.left, y), (canvas.right, y)], LIMIT, "limit")
            name = "cap" if timeline.limit < TOTAL_MEMORY else "all of the card"
            words = f"{name}: {format_bytes(timeline.limit)}"
            canvas.text(self.left + 5, y - 9, words, BOLD.but("orange"))
        self._draw_marks(canvas)
        canvas.y = self.bottom + 38
        self._draw_table(canvas)

    def _x(self, event: float) -> float:
        return self.left + (self.right - self.left) * event / max(self.timeline.events, 1)

    def _y(self, size: float) -> float:
        return self.bottom - HEIGHT * min(size / self.ceiling, 1)

    def _draw_axes(self, canvas: Canvas, tallest: int) -> None:
        unit, name = byte_unit(tallest // 2)
        steps = (unit * n * 10**power / 10 for power in range(5) for n in (1, 2, 5))
        step = next(it for it in steps if tallest / it <= 6)
        canvas.text(canvas.left, canvas.y + 5, f"{name} held", NOTE)
        for tick in range(int(self.ceiling // step) + 1):
            y = self._y(tick * step)
            canvas.line([(self.left, y), (canvas.right, y)], Style(stroke="wash"))
            canvas.text(self.left - 5, y, format_number(tick * step / unit), SMALL, "end")
        canvas.text(self.left, self.bottom + 10, 0, SMALL)
        canvas.text(self.right, self.bottom + 10, f"{self.timeline.events:,}", SMALL, "end")
        words = "allocations and frees, in order (not time)"
        canvas.text((self.left + self.right) / 2, self.bottom + 20, words, NOTE, "middle")

    def _held(self, moment: Moment, lines: list[int]) -> int:
        return sum(moment.held[line] for line in lines if line < len(moment.held))

    def _outline(self, sizes: list[int]) -> list[Point]:
        points, stride = [(self.left, self.bottom)], self.timeline.stride
        for n, size in enumerate(sizes):
            if abs((y := self._y(size)) - points[-1][1]) > 0.2:
                points += [(self._x(n * stride), points[-1][1]), (self._x(n * stride), y)]
        return [*points, (self.right, points[-1][1]), (self.right, self.bottom)]

    def _draw_layers(self, canvas: Canvas) -> None:
        moments = self.timeline.moments
        whole = self._outline([it.total for it in moments])
        canvas.polygon(whole, Style("rule"))
        tops = [
            [self._held(it, self.layers[:count]) for it in moments]
            for count in range(len(self.layers) + 1)
        ]
        for layer in reversed(range(len(self.layers))):
            canvas.polygon(
                self._outline(tops[layer + 1]), Style(TONES[layer], "faint", 0.5), "layer"
            )
        canvas.line(whole, Style(stroke="ink", weight=0.9))
        reach = max(round(7 * len(moments) / (self.right - self.left)), 0)
        for layer in range(len(self.layers)):
            spots = []  # where a letter has most room, above and below
            for n in range(reach, len(moments) - reach):
                near = slice(n - reach, n + reach + 1)
                floor, roof = self._y(max(tops[layer][near])), self._y(min(tops[layer + 1][near]))
                spots.append(
                    (round(floor - roof), -abs(n - len(moments) / 2), n, (floor + roof) / 2)
                )
            if spots and (best := max(spots))[0] >= 11:
                x = min(self._x((best[2] + 0.5) * self.timeline.stride), self.right - 6)
                canvas.text(x, best[3], LETTERS[layer], BOLD, "middle")

    def _draw_marks(self, canvas: Canvas) -> None:
        if self.peak.total:
            x, y = self._x(self.peak.event - 0.5), self._y(self.peak.total)
            words, top = f"peak: {format_bytes(self.peak.total)}", self.bottom - HEIGHT - 25
            canvas.line([(x, y), (x, top + 8)], Style(stroke="faint", weight=0.7))
            canvas.dot((x, y), 4, Style("ink", "paper"), "peak")
            canvas.text(max(x, self.left + 75), top, words, BOLD, "middle")
        if refusal := self.timeline.refusal:
            x, (start, end) = self._x(refusal.moment.event), self._wanted(refusal)
            floor, roof = self._y(start), min(self._y(end), self._y(start) - 4)
            if (gap := self._y(refusal.moment.total) - floor) > 0:
                canvas.box(x, floor, 9, gap, Style("wash", "faint", 0.5), "spare")
                if gap > 14 and x > self.left + 110:
                    canvas.text(x - 4, floor + 8, "reserved, unused", NOTE, "end")
            canvas.box(x, roof, 9, floor - roof, WASTE, "refused")
            words = f"no room for {format_bytes(end - start)}"
            half = BOLD.width(words) / 2
            middle = min(max(x, self.left + 110 + half), canvas.right - half)
            canvas.tag(middle, roof - 10, words, BOLD.but("orange"))

    def _draw_table(self, canvas: Canvas) -> None:
        timeline, peak = self.timeline, self.peak
        canvas.paragraph("Held at the peak, by the line that allocated it:", NOTE)
        rows = [
            (LETTERS[n], TONES[n], peak.held[line], timeline.lines[line])
            for n, line in enumerate(self.layers)
        ]
        rest = peak.total - self._held(peak, self.layers)
        rows = [*[("", "rule", rest, Location("", 0))] * (rest > 0), *reversed(rows)]
        for letter, tone, size, place in rows:
            y = canvas.y + 11
            canvas.box(canvas.left, y - 8, 18, 16, Style(tone, "faint", 0.5))
            canvas.text(canvas.left + 9, y, letter, BOLD, "middle")
            canvas.text(canvas.left + 84, y, format_bytes(size), BODY, "end")
            canvas.text(
                canvas.left + 120,
                y,
                f"{size / peak.total:.0%}" if size >= peak.total / 100 else "<1%",
                NOTE,
                "end",
            )
            x = canvas.left + 132
            if not place.line:
                canvas.text(x, y, "everything else", NOTE)
            elif canvas.is_narrow:
                canvas.text(x, y, self._name(place), NOTE)
                canvas.text(canvas.left + 26, y + 15, place.text, CODE)
                canvas.y += 16
            else:
                canvas.text(x, y, f"{self._name(place)}: {place.text}", CODE)
            canvas.y += 20
        canvas.y += 4
        if timeline.stride > 1:
            canvas.paragraph(f"Each step shows the fullest of {timeline.stride:,} in a row.", NOTE)
