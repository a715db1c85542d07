"""Renders the lessons' interactive widgets. Their scripts are in the theme, under assets/play/."""

from __future__ import annotations

from jinja2 import Environment, PackageLoader, StrictUndefined

from gpulearn.findings import UsageError
from gpulearn.report.figures.canvas import COLORS
from gpulearn.site.play.race import recordings
from gpulearn.site.play.roofline import cards, kernels

NAMES = ("roofline", "grid", "sectors", "race", "banks")
_TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
)


def embed(name: str) -> str:
    """Return the HTML that replaces `<!-- play: NAME -->` in a lesson's page."""
    if name not in NAMES:
        raise UsageError(f"There is nothing to play with named {name!r}. Try {', '.join(NAMES)}.")
    return _TEMPLATES.get_template(f"{name}.html").render(
        name=name,
        colors=COLORS,
        recordings=recordings,
        cards=cards,
        kernels=kernels,
    )
