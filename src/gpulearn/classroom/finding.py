"""Finds each exercise's answer among a student's files, by the name that it defines."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpulearn.classroom.archives import RefusedError
from gpulearn.classroom.layouts import Upload
from gpulearn.classroom.records import Found, Student, Work
from gpulearn.classroom.sources import Source, Sources, sources_in
from gpulearn.course import catalogue
from gpulearn.findings import UsageError
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.submission.extraction import Answer, extract_answer
from gpulearn.submission.files import read_cells
from gpulearn.submission.normal_form import normalize
from gpulearn.submission.slicing import Program
from gpulearn.workspace.answers import course_outlines

MOST_VERSIONS = 4
MOST_LISTED = 5
# How far a version counts as an answer. Only those of the best standing are considered.
ATTEMPT, LAST_RESORT, STUB, IMPORTED = range(4)


@dataclass(frozen=True)
class _Version:
    source: Source
    answer: Answer

    @functools.cached_property
    def digest(self) -> str:
        return normalize(self.answer.code).digest

    @property
    def standing(self) -> int:
        if self.answer.is_imported:
            return IMPORTED
        return (
            STUB if self.answer.is_stub else LAST_RESORT if self.source.is_last_resort else ATTEMPT
        )


def work_in(uploads: Sequence[Upload], student: Student, folders: Sequence[ExerciseFolder]) -> Work:
    """Never raises. A fault that is not the student's is a doubt, so that it is never a zero."""
    try:
        return _work_in(uploads, student, folders)
    except Exception as error:
        doubt = f"gpulearn could not read the submission ({type(error).__name__}: {error})."
        return _without_answers(Work(student, doubts=(doubt,)), folders)


def _work_in(
    uploads: Sequence[Upload], student: Student, folders: Sequence[ExerciseFolder]
) -> Work:
    try:
        sources = sources_in(uploads, [it.entry for it in folders])
    except RefusedError as error:
        return _without_answers(Work(student, state="refused", reason=str(error)), folders)
    if not sources.readable:
        if not (reasons := [reason for reason, _ in sources.unreadable]) and sources.others:
            reasons = [f"There is no notebook or Python file, only {_listed(sources.others)}"]
        work = Work(student, state="refused", reason=f"{_listed(reasons, '; ')}.")
        nothing = Work(student, state="missing", reason="Nothing was handed in.")
        return _without_answers(work if reasons else nothing, folders)
    with warnings.catch_warnings(action="ignore"):  # grading reports the likes of a bad escape
        return _with_answers(sources, student, folders)


def _listed(names: Sequence[str], gap: str = ", ") -> str:
    more = f" and {len(names) - MOST_LISTED:,} more" * (len(names) > MOST_LISTED)
    return gap.join(it if len(it) < 300 else f"…{it[-300:]}" for it in names[:MOST_LISTED]) + more


def _without_answers(work: Work, folders: Sequence[ExerciseFolder]) -> Work:
    return replace(work, answers={it.id: Found(reason=work.reason) for it in folders})


def _with_answers(sources: Sources, student: Student, folders: Sequence[ExerciseFolder]) -> Work:
    answers, doubts, remarks = {}, [], []
    for folder in folders:
        versions, superseded = _current(_versions(sources, folder, folders))
        remarks += [f"{it} was replaced by a later upload." for it in superseded]
        if len(versions) > MOST_VERSIONS:
            names = _listed([version.source.name for version in versions])
            doubts.append(f"{folder.id} has {len(versions)} different versions: {names}.")
        graded = versions[:MOST_VERSIONS]
        first, *rivals = [
            Found(version.answer.code, version.source.name) for version in graded
        ] or [Found(reason=f"No file defines `{folder.entry}`.")]
        remarks += [
            f"{version.source.name} defines `{place.name}` again below its check of {folder.id} "
            f"({place.cell}, line {place.line}). The answer was graded as it stood at the check."
            for version in graded
            for place in version.answer.redefined[:MOST_LISTED]
        ]
        answers[folder.id] = replace(first, rivals=tuple(rivals))
    for is_doubt, notes in ((True, doubts), (False, remarks)):
        reasons = [reason for reason, has_answer in sources.unreadable if has_answer == is_doubt]
        notes += [f"{_listed(list(dict.fromkeys(reasons)), '; ')}."] * bool(reasons)
    if sources.others and not all(it.code for it in answers.values()):
        remarks.append(f"Not read, since they are not code: {_listed(sources.others)}.")
    return Work(student, answers, doubts=tuple(doubts), remarks=tuple(dict.fromkeys(remarks)))


def _versions(
    sources: Sources, folder: ExerciseFolder, folders: Sequence[ExerciseFolder]
) -> list[_Version]:
    others, versions = (*course_outlines(), *(other.outline for other in folders)), []
    for source in sources.readable:
        if source.mentions(folder.entry):
            try:
                program, modules = sources.program(source), sources.modules_beside(source)
                versions.append(
                    _Version(source, extract_answer(program, folder.outline, others, modules))
                )
            except UsageError as error:
                sources.unreadable.append((f"{source.name} was not read: {error}", True))
    return [
        version
        for version in versions
        if version.answer.code and not _is_the_courses(version, folder)
    ]


def _current(versions: list[_Version]) -> tuple[list[_Version], list[str]]:
    """The distinct versions that may be meant, and the names of those that Canvas replaced."""
    best = min((it.standing for it in versions), default=IMPORTED)
    versions = [it for it in versions if it.standing == best]
    latest: dict[str, int] = {}
    for upload in (it.source.upload for it in versions):
        latest[upload.series] = max(upload.attachment, latest.get(upload.series, 0))
    distinct, superseded = dict[object, _Version](), []
    for it in versions:
        if 0 < it.source.upload.attachment < latest[it.source.upload.series]:
            superseded.append(it.source.upload.node.name)
        else:
            distinct.setdefault(it.digest if best < STUB else None, it)
    return list(distinct.values()), superseded


def _is_the_courses(version: _Version, folder: ExerciseFolder) -> bool:
    """Whether it is a lesson's own function of the same name, in a workspace."""
    notebooks = (lesson.notebook for lesson in catalogue.lessons().values())
    return version.standing != STUB and any(
        version.digest == _digest_in_lesson(notebook, folder)
        for notebook in notebooks
        if notebook.name == version.source.path[-1]
    )


@functools.cache
def _digest_in_lesson(notebook: Path, folder: ExerciseFolder) -> str:
    program = Program(read_cells(catalogue.CONTENT / notebook))
    return normalize(extract_answer(program, folder.outline, course_outlines()).code).digest
