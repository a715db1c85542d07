"""Draws charts with axes: bars, lines and spans of time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpulearn.findings import UsageError
from gpulearn.report.figures.canvas import BODY, BOLD, NOTE, SMALL, Canvas, Point, Style
from gpulearn.report.figures.picture import Picture
from gpulearn.text import format_number
from gpulearn.timing.traces import Span, Trace, length

# A chart's axis: its ends, its ticks, and where a value lies along it.

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def is_plain(value: float) -> bool:
    """Whether its digits are easy to count."""
    return value == 0 or 1e-3 <= abs(value) < 1e7


def number(value: float) -> str:
    return (
        "-" * (value < 0) + (format_number(abs(value)) or "0") if is_plain(value) else _power(value)
    )


def _power(value: float) -> str:
    digits, power = f"{value:.1e}".split("e")
    lead = "" if digits == "1.0" else f"{digits.removesuffix('.0')}×"
    return f"{lead}10{str(int(power)).translate(_RAISED)}"


def checked(values: Iterable[object], *, log: bool) -> list[float]:
    try:
        numbers = [float(value) for value in values]  # type: ignore[arg-type]
    except (TypeError, ValueError) as error:
        raise UsageError(f"A chart's values must be numbers ({error}).") from None
    if not numbers:
        raise UsageError("A chart needs at least one value.")
    for value in numbers:
        if not math.isfinite(value) or (log and value <= 0):
            raise UsageError(f"{value} has no place on a{' logarithmic' if log else 'n'} axis.")
    return numbers


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    log: bool
    ticks: Sequence[float]

    @classmethod
    def over(cls, values: Sequence[float], *, log: bool) -> Scale:
        """From a round number to a round number. A plain axis includes zero."""
        if log:
            first = math.floor(math.log10(min(values)) + 1e-9)
            last = max(math.ceil(math.log10(max(values)) - 1e-9), first + 1)
            powers = range(first, last + 1, math.ceil((last - first) / 8))
            return cls(10.0**first, 10.0**last, True, [10.0**power for power in powers])
        low, high = min(0, *values), max(0, *values)
        span = high - low or 1
        unit = 10.0 ** math.floor(math.log10(span) - 1)
        step = next(unit * n for n in (2, 5, 10, 20) if span / (unit * n) <= 6)
        first, last = math.floor(low / step), max(math.ceil(high / step), 1)
        return cls(first * step, last * step, False, [n * step for n in range(first, last + 1)])

    def label(self, tick: float) -> str:
        """If one tick of a logarithmic axis needs a power of ten, they all get one."""
        return _power(tick) if self.log and not all(map(is_plain, self.ticks)) else number(tick)

    def share(self, value: float) -> float:
        """0 at the low end, and 1 at the high."""
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


# A bar chart, with the bars lying down so that long names fit, and each value written out.

STYLES = (
    Style("blue"),
    Style("gold", "faint", 0.6),
    Style("teal", "faint", 0.6, hatched=True),
    Style("violet", "faint", 0.6),
    Style("wash", "faint", 0.6, hatched=True),
)
BAR = 16
Series = dict[str, dict[str, float]]


def bars(
    title: str, series: Mapping[Any, Any], *, unit: str = "", caption: str = "", log: bool = False
) -> Picture:
    """`series` is `{name: {category: value}}`, or for one series just `{category: value}`."""
    nested = series if all(isinstance(it, Mapping) for it in series.values()) else {"": series}
    if not 0 < len(nested) <= len(STYLES):
        raise UsageError(f"A bar chart takes 1 to {len(STYLES)} series.")
    data = {
        str(name): dict(zip(map(str, values), checked(values.values(), log=log), strict=True))
        for name, values in nested.items()
    }
    said = (
        f"{name} {category}: {number(value)}".strip()
        for name, values in data.items()
        for category, value in values.items()
    )
    description = f"A bar chart{f', in {unit}' * bool(unit)}. {'; '.join(said)}."
    return Picture(title, caption, description, lambda canvas: _draw_bars(canvas, data, unit, log))


def _draw_bars(canvas: Canvas, data: Series, unit: str, log: bool) -> None:
    categories = list(dict.fromkeys(key for values in data.values() for key in values))
    every = [value for values in data.values() for value in values.values()]
    scale = Scale.over([*every, min(every) / 1.5] if log else every, log=log)
    if len(data) > 1:
        canvas.key(list(zip(STYLES, data, strict=False)))
        canvas.y += 4
    widest = max(map(BODY.width, categories)) + 10
    above = widest > canvas.room * 0.36  # then each name gets a line of its own
    left = canvas.left + (6 if above else widest)
    room = canvas.right - left - max(NOTE.width(number(it)) for it in every) - 8
    top, rows = canvas.y, []
    for category in categories:
        present = [(n, it[category]) for n, it in enumerate(data.values()) if category in it]
        rows.append((category, canvas.y + 4 + 17 * above, present))
        canvas.y = rows[-1][1] + len(present) * (BAR + 2) + 5
    for n, tick in enumerate(scale.ticks):
        x = left + room * scale.share(tick)
        canvas.line([(x, top), (x, canvas.y)], Style(stroke="wash"))
        if n % 2 == 0 or room / len(scale.ticks) > SMALL.width(number(scale.high)) + 4:
            canvas.text(x, canvas.y + 10, scale.label(tick), SMALL, "middle")
    base = left + room * (0 if log else scale.share(0))
    for category, y, present in rows:
        if above:
            canvas.text(left, y - 9, category)
        else:
            canvas.text(left - 8, y + len(present) * (BAR + 2) / 2 - 1, category, BODY, "end")
        for row, (n, value) in enumerate(present):
            ends, at = sorted((base, left + room * scale.share(value))), y + row * (BAR + 2)
            canvas.box(ends[0], at, max(ends[1] - ends[0], 1), BAR, STYLES[n], "bar")
            canvas.text(ends[1] + 5, at + BAR / 2, number(value), NOTE.but("ink"))
    words = ", ".join(filter(None, [unit, "on a logarithmic scale" * log]))
    canvas.text(left + room / 2, canvas.y + 26, words, NOTE, "middle")
    canvas.y += 34


# A chart of lines and labelled points, on plain or logarithmic axes.

PENS = (("blue", 20), ("orange", 4), ("faint", 3), ("ink", 5), ("sky", 6))  # a marker's sides
GUIDE = Style(stroke="ink", weight=1.3, dashed=True)
HEIGHT = 240
Curves = dict[str, list[Point]]


def lines(
    title: str,
    series: Mapping[Any, Mapping[Any, float]],
    *,
    x: str,
    y: str,
    caption: str = "",
    log: str = "",
    guides: Mapping[str, Mapping[Any, float]] | None = None,
    points: Mapping[str, Sequence[float]] | None = None,
) -> Picture:
    """`series` is `{name: {x: y}}`, where an x may be a number or its text. `log` names axes.

    `guides` are like series, but are dashed and have no markers: use them for a bound or a
    prediction. `points` is `{name: (x, y)}`; each is numbered, and named in a key.
    """
    if set(log) - set("xy"):
        raise UsageError('`log` is "x", "y" or "xy", or left out.')
    if len(series) > len(PENS):
        raise UsageError(f"A chart takes at most {len(PENS)} series.")

    def curves(given: Mapping[Any, Mapping[Any, float]]) -> Curves:
        return {
            str(name): sorted(
                zip(checked(it, log="x" in log), checked(it.values(), log="y" in log), strict=True)
            )
            for name, it in given.items()
        }

    spots = curves({name: {at[0]: at[1]} for name, at in (points or {}).items()})
    chart = _Chart(curves(series), curves(guides or {}), spots, x, y, log)
    checked((at[0] for at in chart.every), log=False)
    return Picture(title, caption, chart.description(), chart.draw)


@dataclass(frozen=True)
class _Chart:
    series: Curves
    guides: Curves
    spots: Curves
    x: str
    y: str
    log: str

    @property
    def every(self) -> list[Point]:
        groups = (self.series, self.guides, self.spots)
        return [at for group in groups for curve in group.values() for at in curve]

    def description(self) -> str:
        def place(at: Point) -> str:
            return f"{number(at[1])} at {number(at[0])}"

        said = [f"{n} goes from {place(it[0])} to {place(it[-1])}" for n, it in self.series.items()]
        said += [f"{name} is {place(it[0])}" for name, it in self.spots.items()]
        return f"A chart of {self.y} against {self.x}. {'; '.join(said)}."

    def _across(self) -> Scale:
        """A sweep is marked at its own values, which are seldom powers of ten."""
        values = sorted({at[0] for at in self.every})
        scale = Scale.over(values, log="x" in self.log)
        swept = sorted({at[0] for curve in self.series.values() for at in curve})
        if scale.log and not self.spots and 1 < len(swept) <= 24 and all(map(is_plain, swept)):
            spare = (values[-1] / values[0]) ** 0.03
            return replace(scale, low=values[0] / spare, high=values[-1] * spare, ticks=swept)
        return scale

    def draw(self, canvas: Canvas) -> None:
        across, up = self._across(), Scale.over([at[1] for at in self.every], log="y" in self.log)
        canvas.text(canvas.left, canvas.y + 5, self._axis_name("y"), NOTE)
        left = canvas.left + max(SMALL.width(up.label(tick)) for tick in up.ticks) + 8
        right, bottom = canvas.right - 12, canvas.y + 22 + HEIGHT

        def at(point: Point) -> Point:
            x = left + (right - left) * across.share(point[0])
            return x, bottom - HEIGHT * up.share(point[1])

        for tick in up.ticks:
            y = at((across.low, tick))[1]
            canvas.line([(left, y), (right, y)], Style(stroke="wash"))
            canvas.text(left - 5, y, up.label(tick), SMALL, "end")
        free = 0.0
        for tick in across.ticks:
            x, half = at((tick, up.low))[0], SMALL.width(across.label(tick)) / 2
            if x - half > free:
                canvas.line([(x, bottom - HEIGHT), (x, bottom)], Style(stroke="wash"))
                canvas.text(x, bottom + 11, across.label(tick), SMALL, "middle")
                free = x + half + 6
        canvas.line([(left, bottom - HEIGHT), (left, bottom), (right, bottom)])
        canvas.text((left + right) / 2, bottom + 27, self._axis_name("x"), NOTE, "middle")
        canvas.y = bottom + 40
        for style, sides, name, curve in self._strokes():
            _stroke(canvas, [at(point) for point in curve], style, sides)
            y = canvas.y + 7
            canvas.line([(canvas.left, y), (canvas.left + 26, y)], style)
            if sides:
                canvas.dot((canvas.left + 13, y), 4, Style(style.stroke), sides=sides)
            canvas.text(canvas.left + 33, y, name, BODY)
            canvas.y += 17
        _draw_spots(canvas, {name: at(it[0]) for name, it in self.spots.items()}, bottom)

    def _axis_name(self, axis: str) -> str:
        return getattr(self, axis) + " (logarithmic)" * (axis in self.log)

    def _strokes(self) -> list[tuple[Style, int, str, list[Point]]]:
        pens = zip(PENS, self.series.items(), strict=False)
        strokes = [(Style(stroke=ink, weight=1.8), sides, *it) for (ink, sides), it in pens]
        inks = ("ink", "orange", "sky", "rule")
        return strokes + [
            (replace(GUIDE, stroke=inks[n % len(inks)]), 0, *it)
            for n, it in enumerate(self.guides.items())
        ]


def _stroke(canvas: Canvas, points: list[Point], style: Style, sides: int) -> None:
    canvas.line(points, style, "series" if sides else "guide")
    for point in points if sides and len(points) <= 40 else ():
        canvas.dot(point, 4, Style(style.stroke), "marker", sides)


def _draw_spots(canvas: Canvas, spots: Mapping[str, Point], bottom: float) -> None:
    taken = list(spots.values())
    for count, (name, (x, y)) in enumerate(spots.items(), 1):
        canvas.dot((x, y), 5, Style("blue", "paper"), "point")
        near = [(x + dx * far, y + dy * far) for far in (1, 2) for dx, dy in _AROUND]
        clear = (
            it
            for it in near
            if it[1] < bottom - 6
            and all(abs(it[0] - a) > 10 or abs(it[1] - b) > 10 for a, b in taken)
        )
        taken.append(spot := next(clear, near[0]))
        canvas.text(*spot, count, BOLD.but("blue"), "middle")
        canvas.text(canvas.left + 13, canvas.y + 7, count, BOLD.but("blue"), "middle")
        canvas.text(canvas.left + 33, canvas.y + 7, name, BODY)
        canvas.y += 17


_AROUND = ((8, 13), (-8, 13), (14, 0), (-8, -13), (8, -13), (-14, 0))


# A trace along time: a row for what the host did, and under it a row for the device.

LAUNCHING = Style("sky", "blue", 0.6)
WAITING = Style("sand", "orange", 0.8, hatched=True)
RUNNING = Style("blue", "paper", 0.5)
COPYING = Style("violet", "paper", 0.5)
QUEUED = Style(stroke="faint", weight=0.7)
ROW, GAP, THINNEST = 26, 30, 2


def spans(title: str, traces: Mapping[str, Any], *, caption: str = "") -> Picture:
    """`traces` is what `gpulearn.trace` gave, or `{name: trace}` for several on one time axis."""
    named: dict[str, Any] = {"": traces} if "host" in traces else dict(traces)
    is_trace = (isinstance(it, Mapping) and {"host", "device"} <= set(it) for it in named.values())
    if not (named and all(is_trace) and all(map(length, named.values()))):
        raise UsageError("`spans` draws what `gpulearn.trace` returns, or a dict of those.")
    said = " ".join(f"{name}: " * bool(name) + _summary(it) for name, it in named.items())
    description = f"Rows for the host and the device, along time. {said}"
    return Picture(title, caption, description, lambda canvas: _draw_spans(canvas, named))


def busy_share(trace: Trace) -> float:
    """Of the trace's length. Time in which several streams were at work counts once."""
    busy = reached = 0.0
    for span in sorted(trace["device"], key=lambda it: it["start"]):
        busy += max(span["end"] - max(span["start"], reached), 0)
        reached = max(reached, span["end"])
    return busy / length(trace)


def _rows(trace: Trace) -> list[str]:
    streams = max((span.get("stream", 0) for span in trace["device"]), default=0)
    return [f"stream {number + 1}" for number in range(streams)] or ["device"]


def _summary(trace: Trace) -> str:
    return f"The device is busy for {busy_share(trace):.0%} of {number(length(trace))} µs."


def _draw_spans(canvas: Canvas, traces: dict[str, Trace]) -> None:
    waits = any(span.get("waits") for trace in traces.values() for span in trace["host"])
    copies = any(len(_rows(it)) > 1 for it in traces.values())  # which are then the point
    canvas.key(
        [
            (LAUNCHING, "host at work"),
            *[(WAITING, "host waiting")] * waits,
            (RUNNING, "kernel" if copies else "device at work"),
            *[(COPYING, "copy")] * copies,
        ]
    )
    longest = max(map(length, traces.values()))
    left = canvas.left + max(BODY.width(_rows(it)[-1]) for it in traces.values()) + 8
    pitch = (canvas.right - left) / longest

    def draw_span(span: Span, y: float, style: Style, role: str) -> None:
        x, width = left + span["start"] * pitch, (span["end"] - span["start"]) * pitch
        canvas.box(x, y, max(width, THINNEST), ROW, style, role)
        font = SMALL.but("paper" if style is RUNNING else "ink")
        if style is WAITING and font.width(span["name"]) + 10 < width:
            canvas.tag(x + width / 2, y + ROW / 2, span["name"], font)
        elif style is not WAITING and font.width(span["name"]) < width + 2:
            canvas.text(x + width / 2, y + ROW / 2, span["name"], font, "middle")

    for name, trace in traces.items():
        canvas.y += 6
        if name:
            canvas.paragraph(name, BOLD)
        host, device = canvas.y + 4, canvas.y + 4 + ROW + GAP
        rows = {side: device + row * (ROW + 4) for row, side in enumerate(_rows(trace))}
        for side, y in {"host": host, **rows}.items():
            canvas.text(left - 8, y + ROW / 2, side, BODY, "end")
            canvas.box(left, y, canvas.right - left, ROW, Style("wash"))
        for span in trace["host"]:
            style, role = (WAITING, "wait") if span.get("waits") else (LAUNCHING, "operation")
            draw_span(span, host, style, role)
        for span in trace["device"]:
            y = device + (span.get("stream", 1) - 1) * (ROW + 4)
            draw_span(span, y, COPYING if span["name"] == "copy" and copies else RUNNING, "kernel")
            asked, began = span.get("queued", span["start"]), span["start"]
            ends = [(left + asked * pitch, host + ROW), (left + began * pitch, y)]
            if len(rows) == 1:  # more would be a tangle
                canvas.line(ends, QUEUED, "queued")
        foot = max(rows.values()) + ROW
        canvas.text(left, foot + 12, _summary(trace), NOTE)
        canvas.y = foot + 24

    canvas.line([(left, canvas.y), (canvas.right, canvas.y)])
    for tick in Scale.over([0, longest], log=False).ticks:
        if tick <= longest:
            canvas.line([(left + tick * pitch, canvas.y), (left + tick * pitch, canvas.y + 4)])
            canvas.text(left + tick * pitch, canvas.y + 13, number(tick), SMALL, "middle")
    canvas.text((left + canvas.right) / 2, canvas.y + 29, "microseconds", NOTE, "middle")
    canvas.y += 36
