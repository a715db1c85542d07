"""Computes the points that a verdict earns."""

from __future__ import annotations

import functools
import json
import math

from gpulearn.classroom.assignment import Task
from gpulearn.findings import UNSAFE_KINDS, UsageError
from gpulearn.grading.answers import own_code
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.verdict import Verdict
from gpulearn.storage import cached


def _achieved(verdict: Verdict) -> set[str]:
    """Return the parts of the credit that a verdict achieves.

    Code that does nothing is safe and cheap too, so both count only with right results.
    """
    if verdict.right is not True:
        return set()
    errors = {finding.kind for finding in verdict.findings if finding.severity == "error"}
    is_cheap = verdict.within_budget and errors <= UNSAFE_KINDS  # a lesson may forbid a slow habit
    reached = {"right": True, "safe": verdict.safe, "within_budget": is_cheap}
    return {name for name, is_reached in reached.items() if is_reached}


@functools.cache
def _achieved_by_starter(folder: ExerciseFolder) -> set[str]:
    """Return what the starter code achieves, which is a lot if it is to be fixed or sped up."""
    if "raise NotImplementedError" in folder.code("stub"):
        return set()
    from gpulearn.grading.grader import grade, installation_digest

    def measure() -> str:
        verdict = grade(folder, own_code(folder, "stub"))
        if verdict.status == "grader-error":
            raise UsageError(f"The starting code of {folder.id} cannot be graded. {verdict.note}")
        return json.dumps(sorted(_achieved(verdict)))

    files = [path.read_bytes() for path in sorted(folder.path.glob("*.py"))]
    return set(json.loads(cached("given", (folder.id, files, installation_digest()), measure)))


def points_for(task: Task, verdict: Verdict) -> float:
    """Return the points for an answer, before any late penalty."""
    if verdict.status == "grader-error":
        raise ValueError("a fault of the grader's has no score")
    if verdict.passed:
        return task.points
    achieved = _achieved(verdict) if verdict.status == "failed" else set()
    if task.credit is None or not achieved or achieved <= _achieved_by_starter(task.folder):
        return 0
    return round(task.points * math.fsum(getattr(task.credit, name) for name in achieved), 6)
