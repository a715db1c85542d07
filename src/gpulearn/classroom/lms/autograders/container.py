"""Grades one submission inside a platform's container."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from gpulearn.classroom import pages
from gpulearn.classroom.assignments.assignment import Assignment, Task
from gpulearn.classroom.lms.autograders.package import Options
from gpulearn.classroom.lms.autograders.supervisor import run_unprivileged
from gpulearn.classroom.records import ExerciseMark, FoundAnswer, GradeRow, Work
from gpulearn.classroom.scores import scoring
from gpulearn.classroom.scores.scoring import candidates, row_for
from gpulearn.findings import UsageError
from gpulearn.grading import machine
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.grader import grade
from gpulearn.grading.verdict import Verdict, trimmed
from gpulearn.report.terminal import WIDTH
from gpulearn.report.verdicts import verdict_text
from gpulearn.storage import write_atomically
from gpulearn.workers import sandbox
from gpulearn.workers.code import Code

RESULTS = "results/results.json"
MAX_FEEDBACK = 60_000  # characters in all, so that the results stay under PrairieLearn's 1 MB
SHARE_OF_TIME = 0.9  # the rest is for starting up and writing the results


@dataclass(frozen=True)
class Graded:
    """A graded submission. `least` has the points that every version of each answer earns."""

    row: GradeRow
    least: dict[str, float]

    def feedback(self, mark: ExerciseMark) -> str:
        """Return what the student is shown for one exercise, redacted as on a feedback page."""
        return truncate(pages.feedback_text(mark), MAX_FEEDBACK // len(self.row.marks))


def truncate(text: str, limit: int = 4000) -> str:
    """Return `text`, cut off with an ellipsis if it is longer than `limit`."""
    return f"{text[:limit]} …" if len(text) > limit else text


def write_results(root: Path, options: Options, results: Callable[[], dict[str, Any]]) -> None:
    """Compute the results without privileges, and write them where the platform collects them.

    It stops ahead of the platform's time limit, at which the platform may record a zero.
    """
    text = run_unprivileged(
        lambda: json.dumps(results(), indent=1),
        root,
        sandboxed=options.sandboxed,
        seconds=SHARE_OF_TIME * options.seconds,
    )
    write_atomically(root / RESULTS, text)


def grade_work(assignment: Assignment, work: Work, options: Options) -> Graded:
    """Grade the exercises. Any fault of the grader's is raised, so that it gives no score.

    Written questions are left out, since they are marked with the platform's own tools.
    """
    if options.sandboxed and (obstacle := sandbox.obstacle()):
        raise UsageError(
            f"No sandbox can start in this container. {obstacle} To go on without one, build "
            "the grader again with --no-sandbox."
        )
    verdicts, least = {}, {}
    for task in assignment.tasks:
        versions = candidates(work.answers.get(name := task.folder.id, FoundAnswer()))
        verdicts[name] = [
            verdict_for(task, version.code, assignment.secret, options.sandboxed)
            for version in versions
        ]
        points = (scoring.points_for(task, verdict) for verdict in verdicts[name])
        least[name] = min(points, default=0)
    return Graded(row_for(replace(assignment, questions=()), work, verdicts), least)


def verdict_for(task: Task, code: Code, secret: str, sandboxed: bool) -> Verdict:
    """Grade one answer, and raise if the grader or the machine is at fault."""
    kills = machine.oom_kills()
    with tempfile.TemporaryDirectory() as shared:
        folder = task.folder if sandboxed else _with_shared_harness(task, Path(shared))
        verdict = trimmed(grade(folder, code, secret, sandboxed))
    if verdict.status == "grader-error":
        raise UsageError(verdict_text(replace(verdict, output=""), WIDTH).plain)
    if not sandboxed:  # a container that is short of memory kills an innocent answer
        errors = [finding for finding in verdict.findings if finding.severity == "error"]
        machine.check_memory(errors, kills)
    return verdict


def _with_shared_harness(task: Task, shared: Path) -> ExerciseFolder:
    """Return the exercise with its harness copied to where the answers' user can read it."""
    if not (task.is_own and task.folder.harness):
        return task.folder
    copy = Path(shutil.copy(task.folder.harness, shared))
    copy.chmod(0o644)
    shared.chmod(0o755)

    class WithSharedHarness(ExerciseFolder):
        harness = str(copy)

    values = {field.name: getattr(task.folder, field.name) for field in fields(task.folder)}
    return WithSharedHarness(**values)
