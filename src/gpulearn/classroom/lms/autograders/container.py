"""Grades one submission inside a platform's container."""

from __future__ import annotations

import contextlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpulearn.classroom import pages
from gpulearn.classroom.assignments.assignment import Assignment, Task
from gpulearn.classroom.lms.autograders.package import Options
from gpulearn.classroom.lms.autograders.supervisor import run_unprivileged
from gpulearn.classroom.records import ExerciseMark, FoundAnswer, GradeRow, Work
from gpulearn.classroom.scores import scoring
from gpulearn.classroom.scores.scoring import candidates, row_for
from gpulearn.findings import UsageError, errors_in
from gpulearn.grading import machine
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
    if options.sandboxed:
        return _grade_tasks(assignment, work, sandboxed=True)
    with with_shared_harnesses(assignment) as shared:  # scoring may run the starting code too
        return _grade_tasks(shared, work, sandboxed=False)


def _grade_tasks(assignment: Assignment, work: Work, *, sandboxed: bool) -> Graded:
    verdicts, least = {}, {}
    for task in assignment.tasks:
        versions = candidates(work.answers.get(name := task.folder.id, FoundAnswer()))
        verdicts[name] = [
            verdict_for(task, version.code, assignment.secret, sandboxed) for version in versions
        ]
        points = (scoring.points_for(task, verdict) for verdict in verdicts[name])
        least[name] = min(points, default=0)
    return Graded(row_for(replace(assignment, questions=()), work, verdicts), least)


def verdict_for(task: Task, code: Code, secret: str, sandboxed: bool) -> Verdict:
    """Grade one answer, and raise if the grader or the machine is at fault."""
    kills = machine.oom_kills()
    verdict = trimmed(grade(task.folder, code, secret, sandboxed))
    if verdict.status == "grader-error":
        raise UsageError(verdict_text(replace(verdict, output=""), WIDTH).plain)
    if not sandboxed:  # a container that is short of memory kills an innocent answer
        machine.check_memory(errors_in(verdict.findings), kills)
    return verdict


@contextlib.contextmanager
def with_shared_harnesses(assignment: Assignment) -> Iterator[Assignment]:
    """Yield the assignment, with its own exercises' harnesses where any user can read them."""
    with tempfile.TemporaryDirectory() as shared:
        Path(shared).chmod(0o755)
        tasks = list(assignment.tasks)
        for number, task in enumerate(tasks):
            if task.is_own and task.folder.harness:
                (folder := Path(shared, str(number))).mkdir()
                folder.chmod(0o755)
                (copy := Path(shutil.copy(task.folder.harness, folder))).chmod(0o644)
                tasks[number] = replace(task, folder=replace(task.folder, harness_copy=str(copy)))
        yield replace(assignment, tasks=tuple(tasks))
