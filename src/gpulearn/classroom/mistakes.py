"""The class's mistakes on one exercise, grouped by cause, and what the course says of each kind."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpulearn.classroom.records import Mark, Student
from gpulearn.course import catalogue, guides
from gpulearn.findings import SPEED_KINDS, UNSAFE_KINDS, Finding, UsageError

MOST_CAUSES = 20  # of one kind
ALIKE = 0.8
# For these, the hint is general, and it is the message that tells one cause from another.
_TOLD_BY_MESSAGE = ("broken-rule", "compile-error", "unsupported")


@dataclass
class Mistake:
    example: Finding
    words: tuple[str, ...]
    students: list[Student] = field(default_factory=list)


def _cause(finding: Finding) -> tuple[str, ...]:
    """Its words, without the numbers and names that differ from one student to the next."""
    if finding.kind == "exception":
        return tuple(re.findall(r"^\w+(?=:|$)", finding.message) or ["the process ended"])
    text = finding.hint
    if finding.kind in _TOLD_BY_MESSAGE or (not text and finding.kind != "wrong-result"):
        text = finding.message
    if finding.kind == "over-budget":  # one word may be all that tells two budgets apart
        return (re.sub(r"[\d,.]+", "", finding.message.partition(", where")[0]),)
    return tuple(re.findall(r"\b[a-z]+\b", re.sub(r"`[^`]*`|'\w+'", "", text[:400].lower())))


def commonest(marks: Sequence[tuple[Student, Mark]]) -> list[Mistake]:
    """Errors before advice. A student counts once for each cause, on however many lines."""
    by_kind: dict[tuple[str, str], list[Mistake]] = {}
    for student, mark in marks:
        is_attempt = mark.verdict and mark.verdict.status in ("passed", "failed")
        for finding in mark.verdict.findings if mark.verdict and is_attempt else ():
            known, words = by_kind.setdefault((finding.kind, finding.severity), []), _cause(finding)
            scores = [difflib.SequenceMatcher(None, it.words, words).ratio() for it in known]
            if max(scores, default=0) < ALIKE and len(known) < MOST_CAUSES:
                known.append(Mistake(finding, words))
                scores.append(1)
            if (mistake := known[scores.index(max(scores))]).students[-1:] != [student]:
                mistake.students.append(student)
    every = (it for known in by_kind.values() for it in known)
    return sorted(every, key=lambda it: (it.example.severity != "error", -len(it.students)))


@functools.cache
def summary(kind: str) -> str:
    return guides.summaries().get(kind, kind).removeprefix("Advice: ")


@functools.cache
def background(kind: str) -> list[str]:
    """The guide's opening on a kind. Its worked example is left out: it may solve an exercise."""
    try:
        paragraphs = guides.explanation(kind).split("\n\n")[1:]
    except UsageError:
        return []
    kept = paragraphs[:1] + [it for it in paragraphs[1:3] if it.startswith("**On a GPU")]
    return [" ".join(it.replace("**", "").split()) for it in kept if not it.endswith(":")]


@functools.cache
def lesson_for(own: int | None, kind: str) -> str:
    """The latest that teaches this kind and is not still to come, or else the exercise's `own`."""
    text = guides.explanation(kind) if kind in UNSAFE_KINDS | SPEED_KINDS else ""
    cited = (int(it) for it in re.findall(r"[Ll]essons? (\d+)", text))
    number = max((it for it in cited if own is None or it <= own), default=own)
    lesson = catalogue.lessons().get(-1 if number is None else number)
    return f"lesson {lesson.number}, {lesson.title}" if lesson else ""
