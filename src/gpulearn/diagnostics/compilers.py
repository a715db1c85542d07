"""Finds the user's line in a compiler's error, and tells the grader when a compiler is running.

Numba and Triton also let plain Python exceptions escape, with no line, but their stack frames still
know it. The grader needs to know of compiling so that a slow compile is no endless loop.
"""

from __future__ import annotations

import contextlib
import re
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from gpulearn import user_code
from gpulearn.findings import Location

Locations = tuple[Location, ...]
_RAISED_FROM = re.compile(r"\. Raised from (.+) \((\d+)(?::\d+)?\)")


def _locals(error: BaseException, library: str) -> list[dict[str, Any]]:
    """Return the local variables of a library's frames in a traceback, innermost first."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][::-1]
    return [
        frame.f_locals
        for frame in frames
        if frame.f_globals.get("__name__", "").startswith(library)
    ]


def _in_a_signature(error: BaseException, text: str) -> bool:
    if any(_locals(error, f"{package}.core.sigutils") for package in ("numba", "numba.cuda")):
        return True
    complaints = ("Signature mismatch", "CUDA kernel must have void")
    return text.startswith(complaints) and bool(_locals(error, "numba"))


def from_numba(error: BaseException, text: str) -> tuple[str, Locations] | None:
    """Return the cause and the line of a Numba compile error, or None for any other error.

    Numba's messages run to pages. The cause comes first, and the user's line near the end.
    """
    if _in_a_signature(error, text):
        return f"Numba: the signature is wrong: {text}", ()
    citations = re.findall(r'File "([^"]+)", line (\d+)', text) + _RAISED_FROM.findall(text)
    cited = [(file, int(line)) for file, line in citations]
    for names in _locals(error, "numba"):
        for holder in map(names.get, ("constraint", "inst", "stmt", "expr")):
            if location := getattr(holder, "loc", None):
                cited.append((location.filename, location.line))
    if not re.match(r"numba\..*errors", type(error).__module__) and not (
        cited and _locals(error, "numba")
    ):
        return None
    locations = []
    for file, line in cited:
        known = (name for name in user_code.registered if name.endswith(file.lstrip("./")))
        if user_code.is_users(file := next(known, file)):
            locations.append(user_code.location(file, line))
    cause = re.split(r"\n\s*(?:During: |File \"|There are \d+ candidate)", text)[0]
    cause = _RAISED_FROM.sub("", cause)
    cause = re.sub(r"^Failed in .*|Function\(<[^>]*>\) found", "", cause, flags=re.MULTILINE)
    cause = " ".join(cause.split()).replace("of function for signature: >>>", "for")
    return f"Numba: {cause}", tuple(locations[:1])


def from_triton(error: BaseException, callers: Locations) -> tuple[str, Locations] | None:
    """Return the cause and the line of a Triton compile error, or None for any other error.

    Triton counts lines from the `def`, and chains one error for each function that it was in.
    """
    spots, source, reason = [], None, ""
    for names in reversed(_locals(error, "triton")):  # a function's source, then its syntax tree
        source = getattr(names.get("self"), "_src", source)
        spots.append((source, names.get("node")))
    link: BaseException | None = error
    while link is not None:
        source = getattr(link, "src", None)
        spots.append((source, getattr(link, "node", None)))
        reason = getattr(link, "error_message", None) or (reason if source else str(link))
        link = link.__cause__
    cells = reversed(user_code.notebook_cells())
    files = [*cells, *user_code.registered, *(location.file for location in callers)]
    lines = [(text, node.lineno) for text, node in spots if text and hasattr(node, "lineno")]
    if not lines:
        return None
    found = (_find_definition(files, source, line) for source, line in reversed(lines))
    return f"Triton: {reason or 'this line does not compile'}", next(filter(None, found), ())


def _find_definition(files: list[str], source: str, line: int) -> Locations:
    wanted = [text.strip() for text in source.split("\n")[:line]]
    for file in reversed(files):
        lines = [text.strip() for text in user_code.text_of(file).split("\n")]
        for start in range(len(lines)):
            if lines[start : start + line] == wanted:
                return (user_code.location(file, start + line),)
    return ()


listeners: list[Callable[[bool], None]] = []  # called with True at the start, and False at the end
_is_compiling = False


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Mark a block, or as a decorator a function, as time spent in a compiler."""
    if _is_compiling or threading.current_thread() is not threading.main_thread():
        yield
        return
    _announce(True)
    try:
        yield
    finally:
        _announce(False)


def _announce(is_compiling: bool) -> None:
    global _is_compiling
    _is_compiling = is_compiling
    for listener in listeners:
        listener(is_compiling)
