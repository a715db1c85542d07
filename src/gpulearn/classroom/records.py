"""The values that pass between intake, grading and the reports.

Any text in them may have been written by a student.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from gpulearn.grading.verdict import Verdict
from gpulearn.workers.code import Code

RowStatus = Literal["graded", "missing", "refused", "needs-review", "grader-error"]


@dataclass(frozen=True)
class Student:
    """A member of the class, or the author of a submission that matches nobody.

    `key` is unique in the class, and is the `student` column of grades.csv. `aliases` are the
    other names that an instructor may use: ids, logins and addresses. `id` is the one that
    survives a change of name: the platform's id, or else the roster's. It may be empty.
    """

    key: str
    name: str
    aliases: tuple[str, ...] = ()
    id: str = ""


@dataclass(frozen=True)
class FoundAnswer:
    """A student's answer to one exercise, and the name of the file that it came from.

    With no `code`, `reason` says why. `rivals` are other versions, if it is not clear which one
    the student meant. `review_reason` says why a failure may not be the student's.
    """

    code: Code = ()
    source: str = ""
    reason: str = ""
    rivals: tuple[FoundAnswer, ...] = ()
    review_reason: str = ""


@dataclass(frozen=True)
class Document:
    """The whole decoded text of a submitted file that may hold written answers."""

    name: str
    text: str


@dataclass(frozen=True)
class Work:
    """One student's submission, with an entry in `answers` for every exercise, by its id.

    `reason` says why it is missing or was refused. The instructor must resolve `review_reasons`,
    and `remarks` only inform. `submitted` has a time zone, or else is in the assignment's.
    """

    student: Student
    answers: dict[str, FoundAnswer] = field(default_factory=dict)
    state: Literal["present", "missing", "refused"] = "present"
    reason: str = ""
    review_reasons: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    submitted: datetime | None = None
    is_marked_late: bool = False  # by the platform
    due: datetime | None = None  # the platform's extension or override for this student
    time_problem: str = ""  # why the time or the platform's extension is uncertain
    is_untimed: bool = False  # nothing says when it was submitted
    days_late: int | None = None  # typed in grades.csv; it replaces every other count
    group: str = ""  # the same for all who share this submission
    upload_names: tuple[str, ...] = ()  # of the files or folders, as the platform's zip has them
    documents: tuple[Document, ...] = ()
    may_be_group: bool = False  # it is named like a group's work, and no such group is known


@dataclass(frozen=True)
class Lateness:
    """How late a submission was. `factor` multiplies the score, or is None if it is not known."""

    days: int = 0
    factor: float | None = 1
    reason: str = ""


@dataclass(frozen=True)
class ExerciseMark:
    """The result of one exercise. `points` is None until the instructor or a regrade sets it."""

    exercise: str
    title: str
    points: float | None
    max_points: float
    verdict: Verdict | None = None
    source: str = ""
    reason: str = ""
    is_overridden: bool = False
    lesson: int | None = None


@dataclass(frozen=True)
class Question:
    """A written question, which the instructor marks. `id` is its column in grades.csv."""

    id: str
    prompt: str
    points: float


@dataclass(frozen=True)
class WrittenMark:
    """The result of one written question. `points` is None until the instructor marks it.

    `answers` has each distinct version of the answer, under the name of the file that held it.
    """

    question: Question
    answers: tuple[Document, ...] = ()
    points: float | None = None


@dataclass(frozen=True)
class GradeRow:
    """One student's grade. A `score` of None is left blank, and is never a zero.

    `flags` are only for the instructor: they name other students, and change no score. `comment`
    is from the instructor to the student.
    """

    student: Student
    status: RowStatus
    reason: str
    score: float | None
    max_score: float
    marks: tuple[ExerciseMark, ...]
    lateness: Lateness = Lateness()
    flags: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    comment: str = ""
    is_overridden: bool = False
    written: tuple[WrittenMark, ...] = ()
    group: str = ""
    upload_names: tuple[str, ...] = ()
    is_marked_late: bool = False  # by the platform
    may_be_group: bool = False  # as in Work
    awaits_only_marking: bool = False  # of its written answers
