"""Writes verdicts and hints into a workspace's logbook. A failure to do so never stops a check."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from gpulearn.course import logbook
from gpulearn.course.answers import identify
from gpulearn.course.workspace import Workspace
from gpulearn.findings import UsageError
from gpulearn.grading.folder import ExerciseFolder
from gpulearn.grading.verdict import Verdict
from gpulearn.submission.extraction import Answer

SWITCH = "GPULEARN_PROGRESS"  # "off" while lessons are built and tests run

Recorder = Callable[[Verdict], str]  # returns why it could not record, if it could not


def is_on() -> bool:
    return os.environ.get(SWITCH, "").strip().lower() != "off"


def saved_at(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except (OSError, ValueError):
        return 0


def recorder(
    folder: ExerciseFolder, answer: Answer, path: Path | None, *, from_kernel: bool = False
) -> Recorder:
    """Return a recorder of verdicts on an answer that belongs to `path`, if that is in a workspace.

    Make it before grading, since the learner may save again in the meantime.
    """
    if path is None or not is_on():
        return lambda verdict: ""
    file = Path(os.path.normpath(path.absolute()))
    identity, before = identify(answer), saved_at(file)
    fingerprint, same = identity.fingerprint, identity.fingerprints

    def record(verdict: Verdict) -> str:
        if verdict.status not in ("passed", "failed"):
            return ""
        try:
            if (workspace := Workspace.around(file.parent)) is None:
                return ""
            with logbook.visiting(workspace.root, folder.id) as entry:
                checks = entry.checks.setdefault(workspace.name_of(file), logbook.Checks())
                if verdict.passed:
                    checks.passed = fingerprint
                    checks.failed = "" if checks.failed in same else checks.failed
                else:
                    checks.failed = fingerprint
                    checks.passed = "" if checks.passed in same else checks.passed
                checks.unsaved, checks.saved_at = (fingerprint, before) if from_kernel else ("", 0)
        except UsageError as error:
            return f"This verdict was not recorded. {error}"
        return ""

    return record


def visit(workspace: Workspace, folder: ExerciseFolder) -> None:
    """Make this the exercise that the learner is on."""
    if is_on():
        with contextlib.suppress(UsageError), logbook.visiting(workspace.root, folder.id):
            pass


def forget(workspace: Workspace, folder: ExerciseFolder, path: Path) -> None:
    """After a reset: the checks of that file, and the hints that were seen."""
    if is_on():
        with contextlib.suppress(UsageError), logbook.visiting(workspace.root, folder.id) as entry:
            entry.checks.pop(workspace.name_of(path), None)
            entry.hints = 0


def take_hint(workspace: Workspace | None, folder: ExerciseFolder, number: int | None) -> int:
    """`number`, or else that of the first hint not yet seen, which may be one past the last."""
    chosen = number or 1
    if workspace and is_on():
        with contextlib.suppress(UsageError), logbook.visiting(workspace.root, folder.id) as entry:
            chosen = number or max(entry.hints, 0) + 1
            entry.hints = min(max(entry.hints, chosen), len(folder.hints))
    return chosen
