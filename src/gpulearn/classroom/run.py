"""Grades a class: from the submissions to every file that the instructor gets."""

from __future__ import annotations

import contextlib
import difflib
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpulearn.classroom import jobs, pages
from gpulearn.classroom.assignments.assignment import Assignment
from gpulearn.classroom.assignments.questions import find_answers
from gpulearn.classroom.assignments.variants import personalize, require_handouts
from gpulearn.classroom.flags import Matches
from gpulearn.classroom.intake.roster import Roster
from gpulearn.classroom.intake.submissions import Submission, open_submissions
from gpulearn.classroom.jobs import Job
from gpulearn.classroom.lms import gradebook
from gpulearn.classroom.lms.upload import UploadFiles, write_upload
from gpulearn.classroom.pool import (
    LocalWorkers,
    Workers,
    default_count,
    is_transient_fault,
    run_jobs,
)
from gpulearn.classroom.records import FoundAnswer, GradeRow, Student, Work
from gpulearn.classroom.scores.carryover import carry_over
from gpulearn.classroom.scores.grades import Grades
from gpulearn.classroom.scores.lateness import check_names, with_unmatched_names
from gpulearn.classroom.scores.scoring import Overrides, candidates, row_for
from gpulearn.classroom.store import Store, StudentResult
from gpulearn.findings import UsageError
from gpulearn.grading.verdict import Verdict
from gpulearn.text import format_list
from gpulearn.workers import sandbox
from gpulearn.workers.code import Chunk

Progress = Callable[[int, int], None]  # gets the students done, and how many there are
EVERYONE = "all"
_RESULTS_FILE = "results.json"
_DISCARDED = (Chunk("", ""),)  # stands for code that is no longer needed
_NO_VERDICT = "No verdict is stored, and the work is not among these submissions."


@dataclass(frozen=True)
class Settings:
    """The options of a run.

    `regrade` names students whose stored results are not to be used, and `overwrite` those whose
    grades on the platform may be replaced.
    """

    roster: Roster | None = None
    column: str | None = None
    workers: int | None = None
    scheduler: str | None = None
    sandboxed: bool = True
    regrade: Collection[str] = ()
    overwrite: Collection[str] = ()
    canvas_may_deduct: bool = True  # by a late policy of its own


@dataclass(frozen=True)
class RunOutcome:
    """What a run did. `graded` answers were run this time, and `reused` had a verdict already."""

    rows: list[GradeRow]
    graded: int
    reused: int
    upload: UploadFiles
    kept_copy: Path | None
    warnings: list[str]


class _Grader:
    """Reads each submission just before its jobs are needed, and then discards its code."""

    def __init__(
        self, assignment: Assignment, store: Store, settings: Settings, progress: Progress
    ) -> None:
        self._assignment, self._store, self._settings = assignment, store, settings
        self._progress, self._total = progress, 0
        self._files = {task.folder.id: jobs.files_of(task.folder) for task in assignment.tasks}
        self._results: list[StudentResult] = []
        self._verdicts: dict[str, Verdict] = {}
        self._started: set[str] = set()
        self._waiting: list[set[str]] = []  # for each student who is not done, their jobs
        self.matches, self.graded, self.reused = Matches(assignment), 0, 0

    def jobs(self, submissions: Sequence[Submission], regrade: Collection[str]) -> Iterator[Job]:
        """Yield each job that has no verdict yet."""
        self._total, members = len(submissions), defaultdict(list)
        for submission in submissions:
            members[submission.group].append(submission.student)
        for submission in submissions:
            authors = members[submission.group] if submission.group else [submission.student]
            own = personalize(self._assignment, submission.read(), authors)
            self.matches.add(own.work)
            keys, new_jobs = dict[str, list[str]](), []
            for job in self._jobs_of(own.assignment, own.work):
                keys.setdefault(job.exercise, []).append(job.key)
                stored = None if submission.student.key in regrade else self._store.get(job.key)
                if stored:
                    self._verdicts[job.key] = stored
                if stored or job.key in self._started:  # two students may submit the same code
                    self.reused += 1
                else:
                    self._started.add(job.key)
                    new_jobs.append(job)
            written = find_answers(self._assignment.questions, own.work.documents)
            self._results.append(StudentResult(_without_code(own.work), keys, written, own.flags))
            self._waiting.append(self._results[-1].job_keys)
            self._report_progress()
            yield from new_jobs

    def _jobs_of(self, assignment: Assignment, work: Work) -> Iterator[Job]:
        secret, sandboxed = assignment.secret, self._settings.sandboxed
        for task in assignment.tasks:
            files = self._files[task.folder.id]
            for found in candidates(work.answers.get(task.folder.id, FoundAnswer())):
                yield jobs.job_for(task.folder, files, found.code, secret, sandboxed=sandboxed)

    def record(self, job: Job, verdict: Verdict) -> None:
        """Take a job's verdict."""
        if not is_transient_fault(verdict):  # a fault of ours is tried again by the next run
            self._store.put(job.key, verdict)
        self._verdicts[job.key] = verdict
        self.graded += 1
        self._report_progress()

    def _report_progress(self) -> None:
        self._waiting = [keys for keys in self._waiting if not keys <= self._verdicts.keys()]
        self._progress(len(self._results) - len(self._waiting), self._total)

    def results(self) -> list[StudentResult]:
        """Return each submission's result, once all have been read."""
        return [
            replace(result, flags=(*result.flags, *self.matches.flags(result.work.student.key)))
            for result in self._results
        ]

    def row(self, assignment: Assignment, result: StudentResult, overrides: Overrides) -> GradeRow:
        """Return the row for a result of this run, or of an earlier one."""
        verdicts = {
            exercise: [self._verdict(exercise, key) for key in keys]
            for exercise, keys in result.jobs.items()
        }
        row = row_for(assignment, result.work, verdicts, overrides, result.written)
        return replace(row, flags=result.flags)

    def _verdict(self, exercise: str, key: str) -> Verdict:
        verdict = self._verdicts.get(key) or self._store.get(key)
        return verdict or Verdict(exercise, "grader-error", note=_NO_VERDICT)


def _without_code(work: Work) -> Work:
    def discard(found: FoundAnswer) -> FoundAnswer:
        rivals = tuple(map(discard, found.rivals))
        return replace(found, code=found.code and _DISCARDED, rivals=rivals)

    answers = {exercise: discard(found) for exercise, found in work.answers.items()}
    return replace(work, answers=answers, documents=())


def _keys_of(names: Collection[str], students: Sequence[Student], action: str) -> set[str]:
    """Return the keys of the students with these names, ids or addresses."""
    known = defaultdict[str, set[str]](set)
    for student in students:
        for name in (student.key, student.name, *student.aliases):
            known[name.casefold()].add(student.key)
    for name in names:
        if name.casefold() not in known:
            near = difflib.get_close_matches(name.casefold(), known, 1)
            advice = f" Did you mean {min(known[near[0]])}?" if near else ""
            raise UsageError(f"There is no student {name!r} to {action}.{advice}")
    return {key for name in names for key in known[name.casefold()]}


def _keys_to_overwrite(names: Collection[str], students: Sequence[Student]) -> set[str]:
    if EVERYONE in names:
        return {student.key for student in students}
    for name in names:
        if len(keys := _keys_of([name], students, "overwrite")) > 1:
            raise UsageError(f"{name!r} matches {format_list(sorted(keys))}. Give an id instead.")
    return _keys_of(names, students, "overwrite")


def _workers(settings: Settings) -> Workers:
    if settings.scheduler:
        from gpulearn.classroom.cluster import DaskWorkers

        return DaskWorkers(settings.scheduler, sandboxed=settings.sandboxed)
    if settings.sandboxed and (obstacle := sandbox.obstacle()):
        raise UsageError(
            f"Students' code is only run in a sandbox, and none can start here. {obstacle} If this "
            "machine is disposable, and holds nothing that they should not see, add --no-sandbox."
        )
    return LocalWorkers(settings.workers or default_count())


def _check_paths(submissions: Path, out: Path, settings: Settings) -> None:
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file, and --out needs a folder.")
    if out.resolve().is_relative_to(submissions.resolve()):
        raise UsageError(f"{out} is inside the submissions, and would be read as a student.")
    if settings.sandboxed:
        for path in filter(sandbox.is_visible, (submissions, out)):
            raise UsageError(f"{path} lies among the libraries, where students' code can read it.")


def grade_class(
    assignment: Assignment,
    submissions: Path,
    out: Path,
    settings: Settings | None = None,
    progress: Progress = lambda done, total: None,
) -> RunOutcome:
    """Grade the submissions into `out`. Whatever can be refused is refused before any code runs."""
    settings = settings or Settings()
    title, roster = assignment.title, settings.roster
    _check_paths(submissions, out, settings)
    require_handouts(assignment)
    export = (
        gradebook.open_export(
            roster, title, settings.column, canvas_may_deduct=settings.canvas_may_deduct
        )
        if roster
        else None
    )
    folders = [task.folder for task in assignment.tasks]
    with contextlib.ExitStack() as stack:
        submitted = stack.enter_context(open_submissions(submissions, roster, folders))
        students = [submission.student for submission in submitted]
        check_names(assignment, submitted)
        overwrite = _keys_to_overwrite(settings.overwrite, students)
        workers = stack.enter_context(contextlib.closing(_workers(settings)))
        store = Store.open(out, title)
        stack.enter_context(store.locked())
        earlier = store.load(_RESULTS_FILE, list[StudentResult])
        known = [*students, *(result.work.student for result in earlier or ())]
        regrade = _keys_of(settings.regrade, known, "regrade")
        grades, grader = Grades(store, assignment), _Grader(assignment, store, settings, progress)
        grades.read()
        for job, verdict in run_jobs(grader.jobs(submitted, regrade), workers):
            grader.record(job, verdict)

        earlier = grades.unrecorded_results() if earlier is None else earlier
        results, carried = carry_over(assignment, grader.results(), earlier, regrade, roster)
        checked, warnings = with_unmatched_names(assignment, [result.work for result in results])
        make_row = functools.partial(grader.row, checked)
        rows = grades.rows(results, make_row, has_roster=bool(roster))
        while grades.was_saved_again():
            grades.read()
            rows = grades.rows(results, make_row, has_roster=bool(roster))
        store.save(_RESULTS_FILE, results)
        grades.write(rows)
        pages.write_feedback(out, title, rows)
        pages.write_report(out, title, rows, grader.matches.pairs())
        upload = write_upload(
            store, title, rows, roster, export, overwrite=overwrite, carried_over=carried
        )
    if carried:
        warnings.append(
            f"Not among these submissions, so kept from an earlier run: {format_list(carried, 10)}."
            " To forget a student's earlier work, add --regrade STUDENT."
        )
    warnings += [*(roster.warnings if roster else ()), *grades.warnings, *upload.warnings]
    return RunOutcome(rows, grader.graded, grader.reused, upload, grades.kept_copy, warnings)
