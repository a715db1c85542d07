"""Flags answers that match a published solution or each other. A flag never changes a score."""

from __future__ import annotations

import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field

from gpulearn.classroom import similarity
from gpulearn.classroom.assignments.assignment import Assignment, Task
from gpulearn.classroom.records import Work
from gpulearn.classroom.scores.scoring import candidates
from gpulearn.classroom.similarity import Fingerprints, Line
from gpulearn.grading.answers import own_code, read_answer
from gpulearn.grading.variant_verification import covering_tokens
from gpulearn.submission.parsing import UNPARSABLE
from gpulearn.workers.code import Code

MAX_NAMED = 5
MAX_LINES, MAX_LINE_LENGTH = 1000, 300  # that are kept of one answer, for the page


@dataclass(frozen=True)
class Listing:
    """One side of a pair. Each line has its number, its text, and whether the other side has it."""

    author: str
    source: str
    lines: tuple[tuple[int, str, bool], ...]


@dataclass(frozen=True)
class Pair:
    """A flagged answer beside its closest match."""

    exercise: str
    share: float
    sides: tuple[Listing, Listing]


@dataclass(eq=False)
class _Answer:
    """An answer with the keys of the students who submitted it. A published one has none."""

    source: str
    fingerprints: Fingerprints
    lines: dict[Line, str]
    students: list[str] = field(default_factory=list)
    group: str = ""
    matches: dict[_Answer, float] = field(default_factory=dict, repr=False)

    @property
    def is_copy_of_published(self) -> bool:
        return bool(self.matches) and not next(iter(self.matches)).students

    def has_same_authors(self, other: _Answer) -> bool:
        return self.group == other.group if self.group else self.students == other.students

    def closest_first(self) -> list[_Answer]:
        return sorted(self.matches, key=self.matches.__getitem__, reverse=True)

    def listing(self, other: _Answer) -> Listing:
        shared = self.fingerprints.lines_shared_with(other.fingerprints)
        lines = tuple((line.number, text, line in shared) for line, text in self.lines.items())
        return Listing(", ".join(self.students) or "Published solution", self.source, lines)


class _ExerciseAnswers:
    """The answers to one exercise. Each is compared with the earlier ones as it is added."""

    def __init__(self, task: Task) -> None:
        folder, self._has_variants = task.folder, task.has_variants
        forms = [folder]
        if task.has_variants:  # they may have starter code of their own
            forms += map(folder.with_variant, covering_tokens(folder))
        self._starter = similarity.starter_hashes(own_code(form, "stub") for form in forms)
        published = {"the reference solution": own_code(folder, "solution")}
        for path in folder.answers("right"):
            published[f"right/{path.name}"] = read_answer(path, folder.entry)
        self._published = [_read(code, name, self._starter) for name, code in published.items()]
        self.answers: list[_Answer] = []

    def add(self, code: Code, source: str, work: Work) -> _Answer:
        answer = _read(code, source, self._starter)
        answer.students, answer.group = [work.student.key], work.group
        for other in filter(answer.has_same_authors, self.answers):
            if other.fingerprints == answer.fingerprints:  # a teammate's copy, or a second version
                other.students = list(dict.fromkeys([*other.students, work.student.key]))
                return other
        answer.matches = _matches(answer, self._published)
        # Two copies of a published solution say nothing about each other.
        if not answer.matches:
            others = [
                other
                for other in self.answers
                if not (other.is_copy_of_published or answer.has_same_authors(other))
            ]
            answer.matches = _matches(answer, others, are_variants=self._has_variants)
            for other, share in answer.matches.items():
                other.matches[answer] = share
        self.answers.append(answer)
        return answer


class Matches:
    """Collects a class's answers, and tells which are similar. It keeps only their own lines."""

    def __init__(self, assignment: Assignment) -> None:
        self._exercises = {task.folder.id: _ExerciseAnswers(task) for task in assignment.tasks}
        self._by_student: dict[str, list[tuple[str, _Answer]]] = defaultdict(list)

    def add(self, work: Work) -> None:
        """Compare each version of each of a student's answers with all that were added before."""
        for exercise, found in work.answers.items():
            for version in candidates(found):
                answer = self._exercises[exercise].add(version.code, version.source, work)
                self._by_student[work.student.key].append((exercise, answer))

    def flags(self, student: str) -> tuple[str, ...]:
        """Return the flags of the student with this key, once every submission has been added."""
        flagged = (entry for entry in self._by_student[student] if entry[1].matches)
        return tuple(dict.fromkeys(_flag(exercise, answer) for exercise, answer in flagged))

    def pairs(self) -> list[Pair]:
        """Return each flagged answer with its closest match: by exercise, the closest first."""
        pairs = []
        for name, exercise in self._exercises.items():
            closest: dict[frozenset[_Answer], Pair] = {}
            for answer in exercise.answers:
                for other in answer.closest_first()[:1]:
                    sides = answer.listing(other), other.listing(answer)
                    pair = Pair(name, answer.matches[other], sides)
                    closest.setdefault(frozenset([answer, other]), pair)
            pairs += sorted(closest.values(), key=lambda pair: -pair.share)
        return pairs


def _read(code: Code, source: str, starter: Set[int]) -> _Answer:
    lines = dict(itertools.islice(_own_lines(code), MAX_LINES))
    return _Answer(source, similarity.fingerprint(code, starter), lines)


def _own_lines(code: Code) -> Iterator[tuple[Line, str]]:
    """Yield the lines of the statements that are graded. A cell or file may hold others too."""
    for index, chunk in enumerate(code):
        try:
            with warnings.catch_warnings(action="ignore"):  # grading reports a bad escape
                statements = chunk.tree().body
        except UNPARSABLE:
            continue
        texts = chunk.text.split("\n")
        spans = [
            ([*getattr(statement, "decorator_list", ()), statement][0].lineno, statement.end_lineno)
            for statement in statements
        ]
        for start, end in [(1, None)] if chunk.is_data else spans:
            for number, text in enumerate(texts[start - 1 : end], start):
                yield Line(index, number), text[:MAX_LINE_LENGTH]


def _matches(
    answer: _Answer, others: Sequence[_Answer], *, are_variants: bool = False
) -> dict[_Answer, float]:
    shares = {
        other: similarity.share(answer.fingerprints, other.fingerprints, are_variants=are_variants)
        for other in others
    }
    return {other: share for other, share in shares.items() if share >= similarity.MIN_SHARE}


def _flag(exercise: str, answer: _Answer) -> str:
    if answer.is_copy_of_published:
        return f"{exercise} matches a published solution"
    students = list(
        dict.fromkeys(key for other in answer.closest_first() for key in other.students)
    )
    more = f" and {len(students) - MAX_NAMED} more" if len(students) > MAX_NAMED else ""
    return f"{exercise} matches the answer of {', '.join(students[:MAX_NAMED])}{more}"
