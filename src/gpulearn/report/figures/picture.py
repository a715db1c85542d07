"""A figure with its caption, as SVG or PNG, for a wide page or a narrow one."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any

from gpulearn.findings import UsageError
from gpulearn.report.figures.canvas import (
    COLOURS,
    MARGIN,
    TITLE,
    Canvas,
    Font,
    Label,
    Shape,
    Style,
    printable,
)

# A canvas as SVG.
#
# It brings its own background, so it is legible on any page. Its attributes hold the light colours,
# and a style sheet swaps in the dark ones, so it stays legible where style sheets are stripped.

SANS = "Helvetica,Arial,'Liberation Sans',sans-serif"
MONO = "Menlo,Consolas,'Liberation Mono',monospace"
DARK_RULES = (
    "@media screen and (prefers-color-scheme:dark){"
    + "".join(
        f".gl .f-{name}{{fill:{dark}}}.gl .s-{name}{{stroke:{dark}}}"
        for name, (_, dark) in COLOURS.items()
    )
    + "}"
)


def _number(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")


def _paint(style: Style) -> str:
    names = [f"f-{style.fill}"] * bool(style.fill) + [f"s-{style.stroke}"] * bool(style.stroke)
    paint = f'class="{" ".join(names)}" fill="{COLOURS[style.fill][0] if style.fill else "none"}"'
    if style.stroke:
        paint += f' stroke="{COLOURS[style.stroke][0]}" stroke-width="{_number(style.weight)}"'
    return paint + ' stroke-dasharray="4 3"' * style.dashed


def _outline(shape: Shape) -> str:
    points = [(_number(x), _number(y)) for x, y in shape.points]
    steps = [
        f"H{x}" if y == before[1] else f"V{y}" if x == before[0] else f"L{x} {y}"
        for before, (x, y) in itertools.pairwise(points)
    ]
    return f"M{' '.join(points[0])}{''.join(steps)}{'Z' * shape.closed}"


def _labels(labels: list[Label]) -> str:
    font, anchor = labels[0].font, labels[0].anchor
    attributes = f'{_paint(Style(font.colour))} font-size="{_number(font.size)}"'
    attributes += f' font-family="{MONO}"' * font.mono + ' font-weight="bold"' * font.bold
    attributes += f' text-anchor="{anchor}"' * (anchor != "start")
    texts = "".join(
        f'<text x="{_number(it.x)}" y="{_number(it.y + font.size * 0.35)}">{escape(it.text)}</text>'
        for it in labels
    )
    return f"<g {attributes}>{texts}</g>"


def as_svg(canvas: Canvas, alt: str, *, styled: bool = True) -> str:
    """Unless it is `styled`, the page that holds it must have DARK_RULES."""
    width, height = canvas.width, round(canvas.y)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="gl" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{SANS}" stroke-linejoin="round" role="img" '
        f'aria-label="{escape(printable(alt))}" style="max-width:100%;height:auto">',
        *[f"<style>{DARK_RULES}</style>"] * styled,
        f'<rect {_paint(Style("paper"))} width="{width}" height="{height}" rx="6"/>',
    ]
    for look, group in itertools.groupby(
        canvas.items, lambda it: it.style if isinstance(it, Shape) else (it.font, it.anchor)
    ):
        items = list(group)
        if isinstance(look, Style):
            outlines = "".join(_outline(it) for it in items if isinstance(it, Shape))
            parts.append(f'<path {_paint(look)} d="{outlines}"/>')
        else:
            parts.append(_labels([it for it in items if isinstance(it, Label)]))
    return "".join(parts) + "</svg>"


# A picture with its words, which can be laid out for a wide page or a narrow one.

WIDE, NARROW = 720, 360
CAPTION = Font(13)


class NothingToDrawError(UsageError):
    """The run has nothing of the kind that was asked for."""


class Image:
    """Anything that a notebook can show as a PNG."""

    def __init__(self, png: bytes) -> None:
        self._png = png

    @property
    def png(self) -> bytes:
        return self._png

    def _repr_png_(self) -> bytes:
        """Jupyter prefers this to SVG in a notebook that it does not trust yet."""
        return self.png


@dataclass(frozen=True, repr=False)
class Picture(Image):
    """`caption` says what the run's numbers show, and `description` what the drawing looks like."""

    title: str
    caption: str
    description: str
    draw: Callable[[Canvas], None]

    @property
    def alt(self) -> str:
        return f"{self.title}. {self.description} {self.caption}"

    def canvas(self, width: int = WIDE, *, captioned: bool = True) -> Canvas:
        canvas = Canvas(width)
        canvas.paragraph(self.title, TITLE)
        canvas.y += 6
        self.draw(canvas)
        if captioned:
            canvas.y += 8
            canvas.paragraph(self.caption, CAPTION)
        canvas.y += MARGIN - 4
        return canvas

    @cached_property
    def svg(self) -> str:
        return as_svg(self.canvas(), self.alt)

    @cached_property
    def png(self) -> bytes:
        from gpulearn.report.figures.png import as_png  # Matplotlib is slow to import

        return as_png(self.canvas())

    def _repr_svg_(self) -> tuple[str, dict[str, Any]]:
        """The site takes the words, and the layout for phones, from the metadata."""
        return self.svg, {"alt": self.alt, "narrow": as_svg(self.canvas(NARROW), self.alt)}

    def __repr__(self) -> str:
        return f"<picture: {self.title}. {self.caption}>"
