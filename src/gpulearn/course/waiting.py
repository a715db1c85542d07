"""Shows a long launch's progress after `setup()`, and takes it away again."""

from __future__ import annotations

import io
import sys
from typing import IO, Any, cast

from rich.console import Console

from gpulearn.views.progress import Progress
from gpulearn.views.terminal import WIDTH, console


class _Line(io.TextIOBase):
    """Stands in for the line of a terminal that `Progress` redraws, as one output of a cell."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._cell: object = None

    def write(self, text: str) -> int:
        request = self._shell.get_parent()
        # A front end that takes no input is a tool that runs the notebook to store its outputs.
        if text.startswith("\r") and request.get("content", {}).get("allow_stdin"):
            words = text.removeprefix("\r").removesuffix("\x1b[K")
            cell = request["header"]["msg_id"]
            self._shell.display_pub.publish(
                {"text/plain": words} if words else {},
                transient={"display_id": f"gpulearn-{cell}"},
                update=cell == self._cell,
            )
            self._cell = cell
        return len(text)


def progress_display() -> Progress | None:
    """For a notebook or a terminal. A log gets nothing that the script did not print."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "get_parent"):
        line = cast(IO[str], _Line(shell))
        return Progress(Console(file=line, force_terminal=True, force_jupyter=False, width=WIDTH))
    terminal = console(stderr=True)
    return Progress(terminal) if terminal.is_terminal else None
