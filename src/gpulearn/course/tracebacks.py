"""Shows a notebook's reader the diagnosis of an error, in place of the libraries' traceback."""

from __future__ import annotations

import traceback
from types import TracebackType
from typing import Any

from gpulearn.findings import UsageError
from gpulearn.frontends import sources
from gpulearn.frontends.failures import explain
from gpulearn.views.findings import findings_text
from gpulearn.views.terminal import WIDTH

MOST_CALLERS = 4


def install() -> None:
    """Handle the exceptions that the cells of the running notebook raise, if there is one."""
    if shell := sources.shell():
        shell.set_custom_exc((Exception,), _show)


def diagnosis(error: BaseException) -> list[str]:
    """Return the lines to show for an error. There are none if it is plain Python's."""
    if isinstance(error, UsageError):
        return f"gpulearn: {error}".split("\n")
    finding = explain(error)
    frames = traceback.extract_tb(error.__traceback__)
    is_explained = finding.kind != "exception" or finding.hint or hasattr(error, "finding")
    is_from_device = any(sources.is_ours(frame.filename) for frame in frames)
    if not (is_explained or is_from_device) or isinstance(error, SyntaxError | MemoryError):
        return []
    own = (frame for frame in reversed(frames) if sources.is_users(frame.filename))
    places = (sources.location(frame.filename, frame.lineno or 0) for frame in own)
    callers = [place for place in places if (place.file, place.line) not in finding.lines]
    first, *rest = (text.plain for text in findings_text([finding], WIDTH, name_files=True))
    lines = first.split("\n") + ([""] if callers else [])
    for place in callers[:MOST_CALLERS]:
        lines.append(f"Called from {place.file}, line {place.line}: {place.text[:200]}")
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
