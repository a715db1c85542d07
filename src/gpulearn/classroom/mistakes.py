"""Groups a class's mistakes on an exercise by cause, and finds what the course says of each."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpulearn.classroom.records import ExerciseMark, Student
from gpulearn.course import catalogue, guides
from gpulearn.findings import SPEED_KINDS, UNSAFE_KINDS, Finding, Kind, UsageError
from gpulearn.grading import hidden

MAX_CAUSES = 20  # of one kind
MIN_SIMILARITY = 0.8
# For these, the hint is general, and it is the message that tells one cause from another.
_TOLD_BY_MESSAGE = (Kind.BROKEN_RULE, Kind.COMPILE_ERROR, Kind.UNSUPPORTED)


@dataclass
class Mistake:
    """One cause of a finding, and the students whose answers have it."""

    example: Finding
    words: tuple[str, ...]
    students: list[Student] = field(default_factory=list)


def _cause(finding: Finding) -> tuple[str, ...]:
    """Return a finding's words, without the numbers and names that differ between students."""
    if finding.kind == Kind.EXCEPTION and finding.case != hidden.CASE:
        return tuple(re.findall(r"^\w+(?=:|$)", finding.message) or ["the process ended"])
    text = finding.hint
    if finding.kind in _TOLD_BY_MESSAGE or (not text and finding.kind != Kind.WRONG_RESULT):
        text = finding.message
    if finding.kind == Kind.OVER_BUDGET:  # one word may be all that tells two budgets apart
        return (re.sub(r"[\d,.]+", "", finding.message.partition(", where")[0]),)
    return tuple(re.findall(r"\b[a-z]+\b", re.sub(r"`[^`]*`|'\w+'", "", text[:400].lower())))


def commonest(marks: Sequence[tuple[Student, ExerciseMark]]) -> list[Mistake]:
    """Return the mistakes, errors and common ones first. A student counts once for each cause."""
    by_kind: dict[tuple[str, str], list[Mistake]] = {}
    for student, mark in marks:
        is_attempt = mark.verdict and mark.verdict.status in ("passed", "failed")
        for finding in mark.verdict.findings if mark.verdict and is_attempt else ():
            known, words = by_kind.setdefault((finding.kind, finding.severity), []), _cause(finding)
            scores = [difflib.SequenceMatcher(None, other.words, words).ratio() for other in known]
            if max(scores, default=0) < MIN_SIMILARITY and len(known) < MAX_CAUSES:
                known.append(Mistake(finding, words))
                scores.append(1)
            if (mistake := known[scores.index(max(scores))]).students[-1:] != [student]:
                mistake.students.append(student)
    return sorted(
        (mistake for known in by_kind.values() for mistake in known),
        key=lambda mistake: (mistake.example.severity != "error", -len(mistake.students)),
    )


@functools.cache
def summary(kind: str) -> str:
    """Return the guide's one line on a kind of finding."""
    return guides.summaries().get(kind, kind).removeprefix("Advice: ")


@functools.cache
def background(kind: str) -> list[str]:
    """Return the guide's opening on a kind, without its example, which may solve an exercise."""
    try:
        paragraphs = guides.explanation(kind).split("\n\n")[1:]
    except UsageError:
        return []
    kept = paragraphs[:1] + [text for text in paragraphs[1:3] if text.startswith("**On a GPU")]
    return [" ".join(text.replace("**", "").split()) for text in kept if not text.endswith(":")]


@functools.cache
def lesson_for(own: int | None, kind: str) -> str:
    """Return the latest lesson that teaches a kind, up to the exercise's `own`, or else that."""
    text = guides.explanation(kind) if kind in UNSAFE_KINDS | SPEED_KINDS else ""
    cited = map(int, re.findall(r"[Ll]essons? (\d+)", text))
    number = max((lesson for lesson in cited if own is None or lesson <= own), default=own)
    lesson = catalogue.lessons().get(-1 if number is None else number)
    return f"lesson {lesson.number}, {lesson.title}" if lesson else ""
