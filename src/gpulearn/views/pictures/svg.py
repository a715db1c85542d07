"""A canvas as SVG.

It brings its own background, so it is legible on any page. Its attributes hold the light colours,
and a style sheet swaps in the dark ones, so it stays legible where style sheets are stripped.
"""

from __future__ import annotations

import itertools
from html import escape

from gpulearn.views.pictures.canvas import COLOURS, Canvas, Label, Shape, Style, printable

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
