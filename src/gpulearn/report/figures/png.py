"""Renders a canvas as a PNG, in the light theme, for viewers that do not show SVG."""

from __future__ import annotations

import io

from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from gpulearn.report.figures.canvas import Canvas, TextLabel
from gpulearn.report.figures.plot import DPI, color, default_settings

SCALE = 1.5
SANS_SHARE = 0.89  # Matplotlib's own font is this much wider than the one that was allowed for
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


@default_settings()
def as_png(canvas: Canvas) -> bytes:
    """Return the canvas as a PNG."""
    figure = Figure(figsize=(canvas.width / DPI, canvas.y / DPI), facecolor=color("paper"))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, canvas.width), ylim=(canvas.y, 0))
    axes.set_axis_off()
    for order, item in enumerate(canvas.items):
        if isinstance(item, TextLabel):
            font = item.font
            axes.text(
                item.x,
                item.y + font.middle,
                item.text,
                color=color(font.color),
                fontsize=font.size * (1 if font.mono else SANS_SHARE),
                fontfamily="DejaVu Sans Mono" if font.mono else "DejaVu Sans",
                fontweight="bold" if font.bold else "normal",
                ha=_ALIGNMENTS[item.anchor],
                parse_math=False,
                zorder=order,
            )
        else:
            style = item.style
            axes.add_artist(
                Polygon(
                    item.points,
                    closed=item.closed,
                    facecolor=color(style.fill),
                    edgecolor=color(style.stroke),
                    linewidth=style.weight,
                    linestyle="--" if style.dashed else "-",
                    zorder=order,
                )
            )
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=DPI * SCALE, metadata={"Software": None})
    return image.getvalue()
