"""The roofline of a named card, with each kernel at the most that its intensity allows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpulearn.profiler.profile import Counts, Roofline
from gpulearn.profiler.profile import roofline as place_of
from gpulearn.report.figures.canvas import BODY, BOLD, NOTE, SMALL, WORK, Canvas, Point, Style
from gpulearn.report.figures.picture import NothingToDrawError, Picture
from gpulearn.target import CardModel
from gpulearn.text import format_list, format_number, plural

MOST_KERNELS = 8
ROOFS = {
    "flops_f32": "float32",
    "tensor_flops": "Tensor Cores",
    "flops_f64": "float64",
    "tensor_flops_tf32": "TF32",
    "flops_f16": "float16",
    "flops_bf16": "bfloat16",
}
ROOF, OTHER_ROOF = Style(stroke="ink", weight=2), Style(stroke="rule", dashed=True)
CACHED = Style("paper", "blue", 1.6)


@dataclass(frozen=True)
class _Kernel:
    name: str
    line: Roofline
    unit: str  # the arithmetic that sets its roof

    def most(self, intensity: float) -> float:
        return min(self.line.peak_tflops, intensity * self.line.bandwidth_gbs / 1000)

    @property
    def cached(self) -> float:
        return self.line.intensity_if_cached if self.line.bytes_if_cached else self.line.intensity

    @property
    def gains(self) -> bool:
        return self.cached > 1.05 * self.line.intensity


def roofline_of(kernels: Sequence[tuple[str, Counts]], card: CardModel) -> Picture:
    """Each kernel is a name and its counters."""
    every = [_Kernel(name, place_of(counts, card), _unit(counts)) for name, counts in kernels]
    placed = [it for it in every if it.line.flops and it.line.bytes_requested]
    if not placed:
        raise NothingToDrawError(
            "No kernel did floating-point arithmetic on global memory, so none has a place on a "
            "roofline."
        )
    busiest = sorted(range(len(placed)), key=lambda n: -placed[n].line.flops)[:MOST_KERNELS]
    shown, notes = [placed[n] for n in sorted(busiest)], []
    if off := [it.name for it in every if not (it.line.flops and it.line.bytes_requested)]:
        notes.append(f"Not drawn, for want of FLOPs or of global memory: {format_list(off)}.")
    if len(placed) > len(shown):
        notes.append(f"Not drawn: {plural(len(placed) - len(shown), 'kernel')} with fewer FLOPs.")
    return Picture(
        f"The roofline of the {card.name}",
        _caption(shown),
        "On logarithmic axes, the most TFLOP/s rises with FLOPs a byte until it meets a flat roof. "
        "Each kernel is a numbered point on that line.",
        lambda canvas: _draw(canvas, shown, card, notes),
    )


def _unit(counts: Counts) -> str:
    flops = {name: counts.get(name, 0) for name in ROOFS}
    flops["tensor_flops"] -= flops["tensor_flops_tf32"]
    used = [ROOFS[name] for name, count in flops.items() if count]
    return used[0] if len(used) == 1 else "mixed types"


def _caption(kernels: Sequence[_Kernel]) -> str:
    bound = "These are bounds from the datasheet, and not measured speeds."
    if len(kernels) > 1:
        memory = sum(it.line.bound == "memory" for it in kernels)
        cached = sum(it.cached <= it.line.ridge for it in kernels)
        change = f" ({cached or 'none'} if the caches catch every re-read)" * (cached != memory)
        some = {0: "none", len(kernels): "each"}.get(memory, memory)
        return f"Memory bounds {some} of these {len(kernels)} kernels{change}. {bound}"
    (it,) = kernels
    line = it.line
    words = (
        f"{it.name} does {format_number(line.intensity)} FLOPs a byte and the ridge is at "
        f"{format_number(line.ridge)}, so {line.bound} holds it to "
        f"{format_number(it.most(line.intensity))} "
        "TFLOP/s"
    )
    if it.gains and line.bound == "memory":
        words += f", or to {format_number(it.most(it.cached))} if the caches catch every re-read"
    return f"{words}. {bound}"


@dataclass(frozen=True)
class _Axes:
    """The ends of each axis, in pixels and as powers of ten."""

    left: float
    right: float
    top: float
    bottom: float
    across: tuple[int, int]
    up: tuple[int, int]

    def at(self, intensity: float, tflops: float) -> Point:
        x = (math.log10(intensity) - self.across[0]) / (self.across[1] - self.across[0])
        y = (math.log10(tflops) - self.up[0]) / (self.up[1] - self.up[0])
        return self.left + x * (self.right - self.left), self.bottom - y * (self.bottom - self.top)


def _draw(canvas: Canvas, kernels: Sequence[_Kernel], card: CardModel, notes: list[str]) -> None:
    slope = card.bandwidth_gbs / 1000
    roofs = {round(it.line.peak_tflops, 3): it.unit for it in kernels}
    others = {card.tflops[key]: ROOFS[key] for key in list(ROOFS)[:3]}
    highest = max(*roofs, *others)
    least = min(
        0.2, min(others) / slope, *(min(it.line.intensity, it.line.ridge) for it in kernels)
    )
    most = max(highest / slope * 3, *(it.cached * 1.3 for it in kernels))
    across = math.floor(math.log10(least / 1.3)), math.ceil(math.log10(most))
    up = math.floor(math.log10(10.0 ** across[0] * slope)), math.ceil(math.log10(highest * 1.05))
    canvas.text(canvas.left, canvas.y + 5, "TFLOP/s, at most", NOTE)
    top, gutter = canvas.y + 20, SMALL.width(format_number(10.0 ** min(up[0], -2))) + 12
    axes = _Axes(
        canvas.left + gutter,
        canvas.right - (62 if canvas.is_narrow else 108),
        top,
        top + 250,
        across,
        up,
    )
    _draw_grid(canvas, axes)
    _draw_roofs(canvas, axes, slope, roofs, others)
    start, knee = axes.at(10.0 ** across[0], 10.0 ** across[0] * slope), max(roofs)
    canvas.line([axes.at(knee / slope, knee), axes.at(highest / slope, highest)], OTHER_ROOF)
    canvas.line([start, axes.at(knee / slope, knee)], ROOF)
    words = f"memory's {card.bandwidth_gbs:,} GB/s"
    canvas.text(axes.left + 8, axes.top + 12, f"the slope is {words}", NOTE.but("ink"))
    _draw_kernels(canvas, axes, kernels)
    canvas.y = axes.bottom + 42
    _draw_key(canvas, kernels)
    for note in notes:
        canvas.paragraph(note, NOTE)


def _draw_roofs(
    canvas: Canvas, axes: _Axes, slope: float, used: dict[float, str], others: dict[float, str]
) -> None:
    """Those that no kernel lies under are drawn faintly, where there is room."""
    roofs = dict(used)
    for peak, name in others.items():
        if all(abs(axes.at(1, peak)[1] - axes.at(1, it)[1]) > 12 for it in roofs):
            roofs[peak] = name
    floor = 0.0
    for peak in sorted(roofs, reverse=True):
        x, y = axes.at(peak / slope, peak)
        canvas.line([(x, y), (axes.right, y)], ROOF if peak in used else OTHER_ROOF)
        font = SMALL if canvas.is_narrow else NOTE
        words = roofs[peak] + f": {format_number(peak)}" * (not canvas.is_narrow)
        floor = max(y, floor + 12)
        canvas.text(axes.right + 4, floor, words, font.but("ink") if peak in used else font)


def _draw_grid(canvas: Canvas, axes: _Axes) -> None:
    faint, every = (
        Style(stroke="wash"),
        1 + (axes.across[1] - axes.across[0]) // (canvas.width // 60),
    )
    for power in range(axes.across[0], axes.across[1] + 1):
        x, _ = axes.at(10.0**power, 1)
        canvas.line([(x, axes.top), (x, axes.bottom)], faint)
        if power % every == 0:
            canvas.text(x, axes.bottom + 11, format_number(10.0**power), SMALL, "middle")
    for power in range(axes.up[0], axes.up[1] + 1):
        _, y = axes.at(1, 10.0**power)
        canvas.line([(axes.left, y), (axes.right, y)], faint)
        canvas.text(axes.left - 5, y, format_number(10.0**power), SMALL, "end")
    canvas.line([(axes.left, axes.top), (axes.left, axes.bottom), (axes.right, axes.bottom)])
    name = "arithmetic intensity, in FLOPs a byte"
    canvas.text((axes.left + axes.right) / 2, axes.bottom + 27, name, NOTE, "middle")


def _draw_kernels(canvas: Canvas, axes: _Axes, kernels: Sequence[_Kernel]) -> None:

    marks = []
    for number, it in enumerate(kernels, 1):
        plain, cached = (axes.at(x, it.most(x)) for x in (it.line.intensity, it.cached))
        marks.append((number, it, plain, cached))
        canvas.line([plain, (plain[0], axes.bottom)], Style(stroke="sky"))
    for _, it, _, cached in marks:
        if it.gains:
            canvas.dot(cached, 7, CACHED, "cached", sides=4)
    taken: list[Point] = []
    for number, it, plain, cached in marks:
        canvas.dot(plain, 5, Style("blue", "paper"), "kernel")
        for (x, y), text in [(plain, str(number))] + [(cached, f"{number}′")] * it.gains:
            step = 12 if y < axes.top + 110 else -12
            spot = (x + step * 0.7, y + step * 1.2)
            while any(abs(spot[0] - a) < 13 and abs(spot[1] - b) < 11 for a, b in taken):
                spot = (spot[0], spot[1] + step)
            taken.append(spot)
            canvas.text(*spot, text, BOLD.but("blue"), "middle")


def _draw_key(canvas: Canvas, kernels: Sequence[_Kernel]) -> None:
    canvas.dot((canvas.left + 6, canvas.y + 7), 5, WORK)
    canvas.text(canvas.left + 17, canvas.y + 7, "with nothing cached", NOTE)
    if any(it.gains for it in kernels):
        canvas.dot((canvas.left + 146, canvas.y + 7), 6, CACHED, sides=4)
        canvas.text(canvas.left + 158, canvas.y + 7, "′ if each sector moved once", NOTE)
    canvas.y += 22
    column = min(max(BODY.width(it.name) for it in kernels) + 16, 260)
    for number, it in enumerate(kernels, 1):
        facts = f"{format_number(it.line.intensity)} FLOPs a byte, {it.line.bound}-bound"
        if it.gains:
            bound = "compute" if it.cached > it.line.ridge else "memory"
            facts += f"; {format_number(it.cached)} if cached" + f", {bound}-bound" * (
                bound != it.line.bound
            )
        canvas.text(canvas.left + 6, canvas.y + 7, number, BOLD.but("blue"), "middle")
        room = canvas.room - 17 if canvas.is_narrow else column - 8
        canvas.text(canvas.left + 17, canvas.y + 7, BODY.cut(it.name, room))
        canvas.y += 15 * canvas.is_narrow
        x = canvas.left + 17 + column * (not canvas.is_narrow)
        for text in NOTE.wrap(facts, canvas.right - x):
            canvas.text(x, canvas.y + 7, text, NOTE)
            canvas.y += 15
        canvas.y += 2
