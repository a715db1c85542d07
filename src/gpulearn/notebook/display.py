"""Shows a notebook's reader the progress of a long launch, and the diagnosis of an error."""

from __future__ import annotations

import io
import sys
import traceback
from types import TracebackType
from typing import IO, Any, cast

from rich.console import Console

from gpulearn import user_code
from gpulearn.diagnostics.exceptions import explain
from gpulearn.findings import Kind, UsageError
from gpulearn.report.findings import findings_text
from gpulearn.report.terminal import WIDTH, LaunchProgress, console

MAX_CALLERS = 4


def install() -> None:
    """Handle the exceptions that the cells of the running notebook raise, if there is one."""
    if shell := user_code.shell():
        shell.set_custom_exc((Exception,), _show)


def diagnosis(error: BaseException) -> list[str]:
    """Return the lines to show for an error. There are none if it is plain Python's."""
    if isinstance(error, UsageError):
        return f"gpulearn: {error}".split("\n")
    finding = explain(error)
    frames = traceback.extract_tb(error.__traceback__)
    is_explained = finding.kind != Kind.EXCEPTION or finding.hint or hasattr(error, "finding")
    is_from_device = any(user_code.is_ours(frame.filename) for frame in frames)
    if not (is_explained or is_from_device) or isinstance(error, SyntaxError | MemoryError):
        return []
    own = (frame for frame in reversed(frames) if user_code.is_users(frame.filename))
    locations = (user_code.location(frame.filename, frame.lineno or 0) for frame in own)
    callers = [
        location for location in locations if (location.file, location.line) not in finding.lines
    ]
    first, *rest = (text.plain for text in findings_text([finding], WIDTH, name_files=True))
    lines = first.split("\n") + ([""] if callers else [])
    for location in callers[:MAX_CALLERS]:
        lines.append(f"Called from {location.file}, line {location.line}: {location.text[:200]}")
    return [*lines, "", *rest, f"%tb shows the whole traceback of this {type(error).__name__}."]


def _show(
    shell: Any,
    kind: type[BaseException],
    error: BaseException,
    frames: TracebackType | None,
    tb_offset: int | None = None,
) -> None:
    if lines := diagnosis(error):
        # IPython shows what this method returns. Once it is gone, `%tb` shows everything.
        vars(error)["_render_traceback_"] = lambda: lines
    try:
        shell.showtraceback((kind, error, frames), tb_offset=tb_offset, running_compiled_code=True)
    finally:
        vars(error).pop("_render_traceback_", None)


class _CellOutput(io.TextIOBase):
    """A stream that shows the terminal's redrawn progress line as one output of a cell."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._cell: object = None

    def write(self, text: str) -> int:
        request = self._shell.get_parent()
        # A front end that takes no input is a tool that runs the notebook to store its outputs.
        if text.startswith("\r") and request.get("content", {}).get("allow_stdin"):
            message = text.removeprefix("\r").removesuffix("\x1b[K")
            cell = request["header"]["msg_id"]
            self._shell.display_pub.publish(
                {"text/plain": message} if message else {},
                transient={"display_id": f"gpulearn-{cell}"},
                update=cell == self._cell,
            )
            self._cell = cell
        return len(text)


def progress_display() -> LaunchProgress | None:
    """Return a progress display for a notebook or a terminal, or None for a log."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "get_parent"):
        line = cast(IO[str], _CellOutput(shell))
        return LaunchProgress(
            Console(file=line, force_terminal=True, force_jupyter=False, width=WIDTH)
        )
    terminal = console(stderr=True)
    return LaunchProgress(terminal) if terminal.is_terminal else None
