"""Turns an exception from the user's code into a finding."""

from __future__ import annotations

import re
import traceback
from typing import Any

from gpulearn.findings import Finding, KernelError, Location, gap
from gpulearn.frontends import sources

MAX_MESSAGE = 700
_ESCAPES = re.compile(r"\x1b\[[0-9;]*m")


def with_finding(error: Exception, finding: Finding) -> Exception:
    """The exception that the library itself would raise, carrying what is known of its cause."""
    error.finding = finding  # type: ignore[attr-defined]
    return error


def unsupported(what: str) -> KernelError:
    return gap(what, sources.here())


def bad_argument(message: str, hint: str = "") -> Finding:
    return Finding("bad-argument", message, sources.here(), hint)


def explain(error: BaseException) -> Finding:
    if isinstance(finding := getattr(error, "finding", None), Finding):
        return finding
    frames = traceback.extract_tb(error.__traceback__)
    # In grading, only the answer's own lines: an exercise's harness is not the learner's to mend.
    own = [frame for frame in frames if frame.filename in sources.registered]
    own = own or [frame for frame in frames if sources.is_users(frame.filename)]
    places = tuple(sources.location(it.filename, it.lineno or 0) for it in own[-1:])
    name, library = type(error).__name__, type(error).__module__.split(".")[0]
    text = _ESCAPES.sub("", str(error)).strip()
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        place = sources.location(error.filename, error.lineno)
        return Finding("compile-error", f"{name}: {error.msg}", (place,))
    if library == "numba" and "errors" in type(error).__module__:
        return _numba_error(text, places)
    if library == "triton" and hasattr(error, "node"):
        return _triton_error(error, places)
    if name == "OutOfResources":
        return Finding("bad-launch", _short(text), places)
    if isinstance(error, MemoryError) or name == "OutOfMemoryError" or "OUT_OF_MEMORY" in text:
        return Finding("out-of-memory", _short(text) or "the process ran out of memory", places)
    if isinstance(error, SystemExit):
        hint = "Remove the call that ends the process: the grader needs your function to return."
        return Finding("exception", f"the code exited, with status {error.code!r}", places, hint)
    return Finding("exception", _short(f"{name}: {text}" if text else name), places)


def _short(text: str) -> str:
    return text if len(text) <= MAX_MESSAGE else text[:MAX_MESSAGE] + " …"


def _numba_error(text: str, places: tuple[Location, ...]) -> Finding:
    """Numba's messages run to pages. The cause comes first, and the user's line near the end."""
    cited = re.findall(r'File "([^"]+)", line (\d+)', text)
    for file, line in cited:
        known = (it for it in sources.registered if it.endswith(file.lstrip("./")))
        if sources.is_users(file := next(known, file)):
            places = (sources.location(file, int(line)),)
            break
    cause = re.split(r"\n\s*\n?\s*(?:During: |File \"|There are \d+ candidate)", text)[0]
    lines = [line.strip() for line in cause.splitlines() if not line.startswith("Failed in ")]
    hint = (
        "A kernel may use only a part of Python: numbers, array indexing, loops, `math` and `cuda`."
    )
    return Finding("compile-error", _short("Numba: " + " ".join(filter(None, lines))), places, hint)


def _triton_error(error: Any, places: tuple[Location, ...]) -> Finding:
    """Triton counts lines from the `def`, and chains one error for each function that it was in."""
    reason = ""
    files = [*sources.registered, *(place.file for place in places)]
    while error is not None:
        source, line = (
            getattr(error, "src", None),
            getattr(getattr(error, "node", None), "lineno", 0),
        )
        if source and line:
            places = _find_definition(files, source, line) or places
        reason = getattr(error, "error_message", None) or (reason if source else str(error))
        error = error.__cause__
    return Finding(
        "compile-error", _short(f"Triton: {reason or 'this line does not compile'}"), places
    )


def _find_definition(files: list[str], source: str, line: int) -> tuple[Location, ...]:
    wanted = [text.strip() for text in source.split("\n")[:line]]
    for file in reversed(files):
        lines = [text.strip() for text in sources.text_of(file).split("\n")]
        for start in range(len(lines)):
            if lines[start : start + line] == wanted:
                return (sources.location(file, start + line),)
    return ()
