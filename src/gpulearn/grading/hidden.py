"""What may be said of the hidden cases. The answer has seen their values, so it chooses no word."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from gpulearn.findings import GAP_HINT, UNSAFE_KINDS, Finding, Kind
from gpulearn.workers.forks import WorkerFaultError

CASE = "hidden inputs"
NOT_RIGHT = frozenset({Kind.WRONG_RESULT, Kind.BROKEN_RULE})
_KINDS = (
    NOT_RIGHT
    | UNSAFE_KINDS
    | {Kind.EXCEPTION, Kind.COMPILE_ERROR, Kind.OUT_OF_MEMORY, Kind.UNSUPPORTED}
)
_HINT = (
    "They have the same shapes and types as the public ones, and other values. Look for something "
    "that only suits the values that you have seen, or that is kept from an earlier call."
)


def is_wanted(findings: Iterable[Finding]) -> bool:
    """Whether the public cases were right."""
    return not any(it.severity == "error" and it.kind in NOT_RIGHT for it in findings)


def veiled(findings: Iterable[Finding], public: Iterable[Finding]) -> list[Finding]:
    """One for each kind of error that the public cases did not show, in a fixed order."""
    shown = {it.kind for it in public if it.severity == "error"}
    errors = [it for it in findings if it.severity == "error"]
    kinds = {
        it.kind if it.kind in _KINDS else Kind.EXCEPTION for it in errors if not it.is_our_fault
    }
    veils = [Finding(it, "it fails on hidden inputs", (), _HINT, case=CASE) for it in sorted(kinds)]
    if any(it.is_our_fault for it in errors):
        message = "the emulator could not run it on hidden inputs"
        veils.append(Finding(Kind.UNSUPPORTED, message, (), GAP_HINT, case=CASE, is_our_fault=True))
    return [it for it in veils if it.kind not in shown]


def bears_on_right_or_safe(finding: Finding) -> bool:
    return finding.kind in _KINDS or finding.is_our_fault


@contextlib.contextmanager
def discreetly() -> Iterator[None]:
    """The text of a fault could hold a value too."""
    try:
        yield
    except Exception as error:
        name = type(error).__name__
        raise WorkerFaultError(f"grading stopped during the hidden cases ({name})") from None
