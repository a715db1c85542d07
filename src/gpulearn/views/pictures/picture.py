"""A picture with its words, which can be laid out for a wide page or a narrow one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpulearn.findings import UsageError
from gpulearn.views.pictures.canvas import MARGIN, TITLE, Canvas, Font
from gpulearn.views.pictures.svg import as_svg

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
        from gpulearn.views.pictures.raster import as_png  # Matplotlib is slow to import

        return as_png(self.canvas())

    def _repr_svg_(self) -> tuple[str, dict[str, Any]]:
        """The site takes the words, and the layout for phones, from the metadata."""
        return self.svg, {"alt": self.alt, "narrow": as_svg(self.canvas(NARROW), self.alt)}

    def __repr__(self) -> str:
        return f"<picture: {self.title}. {self.caption}>"
