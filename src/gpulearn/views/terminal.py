"""The console that everything prints to. A user's text is never markup, nor a control sequence."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

WIDTH = 88
TERMINAL_WIDTH = 100
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text)), style)


def console(*, stderr: bool = False, notebook: bool = False) -> Console:
    """In a notebook it writes plain text at a fixed width, so that outputs can be compared."""
    if notebook:
        return Console(
            width=WIDTH, force_jupyter=False, color_system=None, markup=False, highlight=False
        )
    terminal = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    terminal.width = min(terminal.width, TERMINAL_WIDTH) if terminal.is_terminal else TERMINAL_WIDTH
    return terminal


def wrapped(text: Text, width: int, indent: int = 0) -> Text:
    """Folded at word boundaries, with no padding at the ends of lines."""
    lines = text.wrap(Console(), max(width - indent, 20))
    for line in lines:
        line.rstrip()
    return Text("\n").join(Text(" " * indent) + line for line in lines)


def table(rows: Sequence[Sequence[str]], left: int = 1, *, heading: bool = True) -> Text:
    """The first `left` columns are text, and the rest numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "   ".join(
            cell.ljust(width) if column < left else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )
    return Text("\n").join(
        plain(f"  {line}".rstrip(), "dim" * (heading and not n)) for n, line in enumerate(lines)
    )
