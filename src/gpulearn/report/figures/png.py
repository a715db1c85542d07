"""Renders a canvas as a PNG, in the light theme, for viewers that do not show SVG."""

from __future__ import annotations

import io
import warnings

from matplotlib import style as themes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from gpulearn.report.figures.canvas import (
    COLOURS,
    Canvas,
    Label,
)

SCALE = 1.5
SANS_SHARE = 0.89  # Matplotlib's own font is this much wider than the one that was allowed for
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


def _colour(name: str) -> str:
    return COLOURS[name][0] if name else "none"


@themes.context("default")  # whatever the notebook has set for its own plots
def as_png(canvas: Canvas) -> bytes:
    figure = Figure(figsize=(canvas.width / 72, canvas.y / 72), facecolor=_colour("paper"))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, canvas.width), ylim=(canvas.y, 0))
    axes.set_axis_off()
    for order, item in enumerate(canvas.items):
        if isinstance(item, Label):
            font = item.font
            axes.text(
                item.x,
                item.y + font.size * 0.35,
                item.text,
                color=_colour(font.colour),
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
                    facecolor=_colour(style.fill),
                    edgecolor=_colour(style.stroke),
                    linewidth=style.weight,
                    linestyle="--" if style.dashed else "-",
                    zorder=order,
                )
            )
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format="png", dpi=72 * SCALE, metadata={"Software": None})
    return image.getvalue()
