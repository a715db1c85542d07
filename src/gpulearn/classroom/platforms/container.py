"""Grades one submission inside a platform's container."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import stat
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path

from gpulearn.classroom import scoring
from gpulearn.classroom.assignment import Assignment, Task
from gpulearn.classroom.marking import candidates, row_for
from gpulearn.classroom.platforms.package import Options
from gpulearn.classroom.records import Found, Mark, Row, Work
from gpulearn.findings import UsageError
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.grader import grade
from gpulearn.grading.verdict import Verdict, trimmed
from gpulearn.report.verdicts import verdict_text
from gpulearn.workers import other_user, sandbox
from gpulearn.workers.code import Code
from gpulearn.workers.sandbox import shortage

WIDTH = 100
MAX_FEEDBACK = 60_000  # characters in all, so that the results stay under PrairieLearn's 1 MB
SHARE_OF_TIME = 0.9  # the rest is for starting up and writing the results
_ANSWERS_USER = 61_200 + os.getpid() % 4000  # in a range that no account is given
_OPEN_TO_ALL = ("/tmp", "/var/tmp", "/dev/shm", "/run/lock")


class OutOfTime(BaseException):
    """Not an `Exception`, which the emulator would report and carry on from."""


@dataclass(frozen=True)
class Graded:
    """`least` has, for each exercise, the points that every version of the answer earns."""

    row: Row
    least: dict[str, float]

    def feedback(self, mark: Mark) -> str:
        parts = [mark.reason] if mark.points is None or not mark.verdict else []
        if mark.verdict:
            parts += [f"From {mark.source}", verdict_text(mark.verdict, WIDTH).plain]
        return cut("\n\n".join(parts), MAX_FEEDBACK // len(self.row.marks))


@dataclass(frozen=True)
class _Opened(ExerciseFolder):
    """An exercise in a closed folder. Its harness runs beside the answer, so it has a copy."""

    copy: str = ""

    @property
    def harness(self) -> str:
        return self.copy


def cut(text: str, most: int = 4000) -> str:
    return text[:most] + " …" * (len(text) > most)


@contextlib.contextmanager
def _within(seconds: float) -> Iterator[None]:
    """At its own limit, a platform may record a zero."""

    def stop(*where: object) -> None:
        raise OutOfTime(f"grading was stopped after {seconds:g} s, ahead of the time limit")

    handler = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


def _opened(task: Task, shelf: Path) -> Task:
    if not (task.is_own and task.folder.harness):
        return task
    copy = Path(shutil.copy(task.folder.harness, shelf / f"{task.folder.spec.entry}.py"))
    copy.chmod(0o644)
    facts = (getattr(task.folder, it.name) for it in fields(ExerciseFolder))
    return replace(task, folder=replace(_Opened(*facts), copy=str(copy)))


@contextlib.contextmanager
def _as_another_user(assignment: Assignment, root: Path) -> Iterator[Assignment]:
    """`root` holds the secret and the results, and is closed to them meanwhile."""
    if os.geteuid() != 0:
        print("gpulearn: this is not root, so answers have the grader's rights.", file=sys.stderr)
        yield assignment
        return
    mode = root.stat().st_mode
    os.environ[other_user.VARIABLE] = str(_ANSWERS_USER)
    with tempfile.TemporaryDirectory() as shelf:
        Path(shelf).chmod(0o755)
        root.chmod(0o700)
        try:
            tasks = tuple(_opened(task, Path(shelf)) for task in assignment.tasks)
            yield replace(assignment, tasks=tasks)
        finally:
            root.chmod(mode)


@contextlib.contextmanager
def _leaving_nothing() -> Iterator[None]:
    """Or an answer could store its hidden inputs, for the next one to print."""

    def listed() -> set[Path]:
        return {it for place in map(Path, _OPEN_TO_ALL) for it in place.glob("*")}

    before = listed()
    yield
    for path in listed() - before:
        with contextlib.suppress(FileNotFoundError):
            if (facts := path.lstat()).st_uid == _ANSWERS_USER and os.geteuid() == 0:
                (shutil.rmtree if stat.S_ISDIR(facts.st_mode) else os.unlink)(path)


def _verdict(task: Task, code: Code, secret: str, sandboxed: bool) -> Verdict:
    kills = shortage.kills()
    with _leaving_nothing():
        verdict = trimmed(grade(task.folder, code, secret, sandboxed))
    if verdict.status == "grader-error":
        raise UsageError(verdict_text(replace(verdict, output=""), WIDTH).plain)
    if not sandboxed:  # a container that is short of memory kills an innocent answer
        shortage.check([it for it in verdict.findings if it.severity == "error"], kills)
    return verdict


def grade_work(assignment: Assignment, work: Work, options: Options, root: Path) -> Graded:
    """Any fault of the grader's is raised, so that no score can come of it."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_within(SHARE_OF_TIME * options.seconds))
        if not options.sandboxed:
            assignment = stack.enter_context(_as_another_user(assignment, root))
        elif obstacle := sandbox.obstacle():
            raise UsageError(
                f"No sandbox can start in this container. {obstacle} To go on without one, build "
                "the grader again with --no-sandbox."
            )
        verdicts, least = {}, {}
        for task in assignment.tasks:
            versions = candidates(work.answers.get(name := task.folder.id, Found()))
            secret, sandboxed = assignment.secret, options.sandboxed
            verdicts[name] = [_verdict(task, it.code, secret, sandboxed) for it in versions]
            least[name] = min((scoring.points_for(task, it) for it in verdicts[name]), default=0)
        return Graded(row_for(assignment, work, verdicts), least)
