"""Draws Matplotlib axes onto a canvas. Import it only to draw, since Matplotlib loads slowly.

Matplotlib chooses the scales and ticks, and measures the text. Its output becomes canvas shapes,
so a chart shares the other figures' light and dark themes and their compact SVG. An artist's `gid`
becomes the role of its shapes. Every color must come from `color`, and text is never rotated.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import Formatter, LogLocator, MaxNLocator
from matplotlib.transforms import Bbox

from gpulearn.report.figures.canvas import (
    BODY,
    BOLD,
    COLORS,
    NOTE,
    SMALL,
    Anchor,
    Canvas,
    Font,
    Point,
    Style,
)
from gpulearn.report.figures.labels import format_power, format_value, is_plain

DPI = 72  # so that a point is one unit of the canvas
_COLOR_NAMES = {light: name for name, (light, _) in COLORS.items()}
_ANCHORS: dict[str, tuple[Anchor, float]] = {
    "left": ("start", 0),
    "center": ("middle", 0.5),
    "right": ("end", 1),
}
# Where a point's number may go, relative to the point, in order of preference.
_OFFSETS = ((8, -13), (-8, -13), (14, 0), (-8, 13), (8, 13), (-14, 0))


def color(name: str) -> str:
    """Return Matplotlib's value for a color of the palette. An empty name is transparent."""
    return COLORS[name][0] if name else "none"


def area(style: Style) -> dict[str, Any]:
    """Return a style as the keyword arguments of a bar or another patch."""
    return {
        "facecolor": color(style.fill),
        "edgecolor": color(style.stroke),
        "linewidth": style.weight,
        "hatch": "/" if style.hatched else None,
    }


def pen(style: Style) -> dict[str, Any]:
    """Return a style as the keyword arguments of a line."""
    dashes = "--" if style.dashed else "-"
    return {"color": color(style.stroke), "linewidth": style.weight, "linestyle": dashes}


def dot(style: Style, marker: str = "o", size: float = 10) -> dict[str, Any]:
    """Return a style as the keyword arguments of a single point."""
    return {
        "linestyle": "none",
        "marker": marker,
        "markersize": size,
        "markerfacecolor": color(style.fill),
        "markeredgecolor": color(style.stroke),
        "markeredgewidth": style.weight,
    }


_SETTINGS: Any = {
    "text.parse_math": False,  # a user's `$` is a dollar sign
    "text.color": color("ink"),
    "font.size": BODY.size,
    "axes.autolimit_mode": "round_numbers",
    "axes.xmargin": 0,
    "axes.ymargin": 0,
    "axes.axisbelow": True,
    "axes.edgecolor": color("rule"),
    "axes.facecolor": "none",
    "axes.labelcolor": color("faint"),
    "axes.labelsize": NOTE.size,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": color("wash"),
    "grid.linewidth": 1,
    "legend.borderaxespad": 0,
    "legend.borderpad": 0,
    "legend.frameon": False,
    **{f"{axis}tick.labelcolor": color("faint") for axis in "xy"},
    **{f"{axis}tick.labelsize": SMALL.size for axis in "xy"},
    **{f"{axis}tick.major.pad": 5 for axis in "xy"},
    "xtick.color": color("rule"),
    "xtick.bottom": False,
    "ytick.left": False,
}


@contextlib.contextmanager
def default_settings() -> Iterator[None]:
    """Ignore the notebook's own Matplotlib settings, and letters that Matplotlib's font lacks."""
    with matplotlib.style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@contextlib.contextmanager
def plot_on(canvas: Canvas, height: float) -> Iterator[Plot]:
    """Yield a plot to fill in, and then draw it below what the canvas holds."""
    with default_settings(), matplotlib.rc_context(_SETTINGS):
        plot = Plot(canvas, height)
        yield plot
        plot.draw()


class Plot:
    """One pair of axes, `height` units tall and as wide as its labels leave room for."""

    def __init__(self, canvas: Canvas, height: float) -> None:
        self._canvas, self._renderer = canvas, _CanvasRenderer(canvas)
        self._figure = Figure(dpi=DPI)
        self.axes = self._figure.add_subplot()
        self._legend: list[tuple[Artist, str]] = []
        self._point_labels: list[tuple[str, Point, list[Point]]] = []
        self.place(height)

    def place(self, height: float, left: float = 0, right: float = 0) -> None:
        """Set the height of the axes, and the room on either side of them."""
        frame = Bbox.from_extents(self._canvas.left + left, 0, self._canvas.right - right, height)
        self.axes.set_position(frame.transformed(self._figure.transFigure.inverted()))

    def use_scale(self, axis: str, *, log: bool = False) -> None:
        """Give the axis "x" or "y" a scale, with a grid and readable ticks."""
        self.axes.set(**{f"{axis}scale": "log" if log else "linear"})
        ticks = self.axes.xaxis if axis == "x" else self.axes.yaxis
        locator = LogLocator(numticks=10) if log else MaxNLocator(6, steps=[1, 2, 5, 10])
        ticks.set(major_locator=locator, major_formatter=_TickFormatter(log))
        ticks.grid(True)
        self.axes.minorticks_off()

    def fitted(self, text: str, indent: float = 0) -> str:
        """Return a user's text as one printable line that fits on the canvas."""
        return BODY.cut(text, self._canvas.room - indent)

    def width(self, text: str, font: Font = BODY) -> float:
        """Return the width of a text, as Matplotlib measures it."""
        return self._renderer.get_text_width_height_descent(text, _properties(font), False)[0]

    def text(self, text: str, at: Point, font: Font, offset: Point = (0, 0), **more: Any) -> None:
        """Write a text at a point of the data, moved by `offset` units right and up."""
        options = {"color": color(font.color), "fontproperties": _properties(font), "va": "center"}
        options |= {"textcoords": "offset points", "annotation_clip": False, **more}
        self.axes.annotate(text, at, offset, **options)  # type: ignore[arg-type]

    def label_point(self, text: str, at: Point, preferred: Sequence[Point] = ()) -> None:
        """Write a short text beside a point, at the first offset where it covers no other."""
        around = [(dx * far, dy * far) for far in (1, 2, 3) for dx, dy in _OFFSETS]
        self._point_labels.append((text, at, [*preferred, *around]))

    def add_to_legend(self, artist: Artist, name: str) -> None:
        """List an artist below the axes."""
        self._legend.append((artist, self.fitted(name, indent=36)))

    def fit(self) -> None:
        """Narrow the axes until their labels are on the canvas."""
        for _ in range(3):  # a label that hangs on a data point moves with the axes
            frame, whole = self.axes.bbox, self._extent()
            if abs(whole.x0 - self._canvas.left) + abs(whole.x1 - self._canvas.right) < 2:
                break
            self.place(frame.height, frame.x0 - whole.x0, whole.x1 - frame.x1)

    def draw(self) -> None:
        """Lay the plot out, and add it to the canvas."""
        self.fit()
        self._hide_crowded_ticks()
        self._place_point_labels()
        whole = self._extent()
        self._renderer.top, bottom = self._canvas.y + whole.y1, whole.y0
        self.axes.draw(self._renderer)
        if self._legend:
            x, y = self._figure.transFigure.inverted().transform((self._canvas.left, bottom - 10))
            artists = [artist for artist, _ in self._legend]
            legend = self._figure.legend(artists, [""] * len(artists), loc="upper left")
            legend.set_bbox_to_anchor((x, y))
            for text, (_, name) in zip(legend.get_texts(), self._legend, strict=True):
                text.set_text(name)  # `legend` may drop a name that starts with an underscore
            legend.draw(self._renderer)
            bottom = legend.get_window_extent(self._renderer).y0
        self._canvas.y = self._renderer.top - bottom + 4

    def _extent(self) -> Bbox:
        return self.axes.get_tightbbox(self._renderer, for_layout_only=True) or self.axes.bbox

    def _hide_crowded_ticks(self) -> None:
        low, high = self.axes.get_xlim()
        free_from = float("-inf")
        for tick in self.axes.xaxis.get_major_ticks():
            if low <= tick.get_loc() <= high:
                extent = tick.label1.get_window_extent(self._renderer)
                tick.set_visible(extent.x0 > free_from)
                free_from = extent.x1 + 6 if tick.get_visible() else free_from

    def _place_point_labels(self) -> None:
        taken = [self.axes.transData.transform(at) for _, at, _ in self._point_labels]
        for (text, at, offsets), point in zip(self._point_labels, list(taken), strict=True):
            clear = (
                offset
                for offset in offsets
                if self.axes.bbox.padded(-5).contains(*(point + offset))
                and all((abs(point + offset - other) > (12, 10)).any() for other in taken)
            )
            taken.append(point + (offset := next(clear, offsets[0])))
            self.text(text, at, BOLD.with_color("blue"), offset, ha="center", in_layout=False)


class _TickFormatter(Formatter):
    """Writes all the ticks of a logarithmic axis as powers of ten if one of them needs that."""

    def __init__(self, log: bool) -> None:
        self._log = log

    def __call__(self, value: float, position: int | None = None) -> str:
        return format_value(value)

    def format_ticks(self, values: list[float]) -> list[str]:
        low, high = self.axis.get_view_interval()  # type: ignore[union-attr]
        if not self._log:  # a tick at 0 may have a rounding error
            return [self(0 if abs(value) < (high - low) * 1e-9 else value) for value in values]
        shown = (value for value in values if low / 1.001 <= value <= high * 1.001)
        return list(map(format_value if all(map(is_plain, shown)) else format_power, values))


class _CanvasRenderer(RendererBase):
    """A Matplotlib renderer that adds shapes and labels to a canvas. It does not clip."""

    def __init__(self, canvas: Canvas) -> None:
        super().__init__()
        self._canvas = canvas
        self._roles = [""]
        self.top = 0.0  # the canvas's y where Matplotlib's is 0. Matplotlib's grows upward

    def flipy(self) -> bool:
        return False

    def open_group(self, s: str, gid: Any = None) -> None:
        self._roles.append(gid or "")

    def close_group(self, s: str) -> None:
        self._roles.pop()

    def draw_path(self, gc: Any, path: Any, transform: Any, rgbFace: Any = None) -> None:
        fill, stroke = _color_name(rgbFace), _color_name(gc.get_rgb() if gc.get_linewidth() else ())
        if not (fill or stroke):
            return
        is_dashed, is_hatched = gc.get_dashes()[1] is not None, bool(gc.get_hatch())
        style, role = Style(fill, stroke, gc.get_linewidth(), is_dashed), self._roles[-1]
        for polygon in path.to_polygons(transform, closed_only=False):
            points = [(x, self.top - y) for x, y in polygon.tolist()]
            if not fill:
                self._canvas.line(points, style, role)
                continue
            self._canvas.polygon(points[:-1] if points[0] == points[-1] else points, style, role)
            if is_hatched:  # only rectangles are hatched
                (left, top), (right, bottom) = min(points), max(points)
                self._canvas.hatch(left, top, right - left, bottom - top, stroke)

    def draw_text(
        self,
        gc: Any,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        # The reader's font is narrower than Matplotlib's, so the text keeps its alignment.
        anchor, share = _ANCHORS[mtext.get_horizontalalignment() if mtext else "left"]
        x += share * self.get_text_width_height_descent(s, prop, False)[0]
        font = Font(prop.get_size(), _color_name(gc.get_rgb()), prop.get_weight() == "bold")
        self._canvas.text(x, self.top - y - font.middle, s, font, anchor)


def _properties(font: Font) -> FontProperties:
    return FontProperties(size=font.size, weight="bold" if font.bold else "normal")


def _color_name(rgba: Sequence[float] | None) -> str:
    if rgba is None or not len(rgba) or tuple(rgba[3:]) == (0,):
        return ""
    return _COLOR_NAMES[to_hex((rgba[0], rgba[1], rgba[2]))]
