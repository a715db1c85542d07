"""Renders each student's feedback and the instructor's pages. None of them needs a network."""

from __future__ import annotations

import functools
import hashlib
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
from markupsafe import Markup, escape

from gpulearn.classroom import mistakes
from gpulearn.classroom.intake.sources import NOTEBOOK, SCRIPT
from gpulearn.classroom.records import ExerciseMark, GradeRow, WrittenMark
from gpulearn.classroom.sheets import format_decimal
from gpulearn.findings import Finding, Location
from gpulearn.grading.counters import label
from gpulearn.grading.verdict import Verdict
from gpulearn.report.terminal import WIDTH, plain
from gpulearn.report.verdicts import LUCKY, printed_text, verdict_text
from gpulearn.storage import write_atomically
from gpulearn.text import plural

if TYPE_CHECKING:
    from gpulearn.classroom.flags import Pair

FOLDER = "feedback"
WRITTEN_PAGE = "written.html"
MAX_FINDINGS, MAX_MISTAKES, MAX_LINES = 10, 6, 6
OUR_FAULT = "This could not be graded. The fault is not yours, and it does not count as a zero."
UNSETTLED = "Your instructor will settle the points for this exercise."
_RESERVED_NAMES = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)  # on Windows


def _redacted(verdict: Verdict) -> Verdict:
    """Return a verdict without the grader's traceback, or any line of a borrowed solution."""

    def redact(finding: Finding) -> Finding:
        own = (place for place in finding.locations if not place.file.endswith("(solution)"))
        return replace(finding, locations=tuple(own))

    note = "" if verdict.status == "grader-error" else verdict.note
    return replace(verdict, note=note, findings=tuple(map(redact, verdict.findings)))


def feedback_text(mark: ExerciseMark) -> str:
    """Return one exercise's feedback as plain text, for a platform to show."""
    if mark.verdict is None:
        return plain(f"{mark.exercise}: {mark.reason or 'no answer was found'}").plain
    paragraphs = [verdict_text(_redacted(mark.verdict), WIDTH).plain]
    if mark.source:
        paragraphs.append(f"Your answer was read from {mark.source}.")
    if mark.points is None and mark.verdict.status != "grader-error":
        paragraphs.append(f"{UNSETTLED} ({mark.reason})")
    return plain("\n\n".join(paragraphs)).plain


def feedback_summary(row: GradeRow) -> list[str]:
    """Return a few lines for the student: the score, its parts, any lateness and the comment."""
    lines = [f"Score: {_points(row.score, row.max_score)}."]
    if row.is_overridden:
        lines.append("Your instructor set this score.")
    if row.status in ("missing", "refused"):
        return [plain(line).plain for line in (*lines, row.reason, row.comment) if line]
    for mark in row.marks:
        reason = "set by your instructor" if mark.is_overridden else mark.reason
        detail = f" ({reason})" if reason and mark.points is not None else ""
        lines.append(f"{mark.title}: {_points(mark.points, mark.max_points)}{detail}")
    for answer in row.written:
        question = answer.question
        lines.append(f"Question {question.id}: {_points(answer.points, question.points)}")
    if row.lateness.factor not in (None, 1) and not row.is_overridden:
        lines.append(_sentence(row.lateness.reason))
    return [plain(line).plain for line in (*lines, row.comment) if line]


def feedback_letter(title: str, row: GradeRow, *, shows_points: bool = True) -> str:
    """Return what `feedback_page` shows, as plain text."""
    summary = feedback_summary(row) if shows_points else [row.comment]
    parts = [f"{title}: feedback for {row.student.name}", "\n".join(summary)]
    parts += [feedback_text(replace(mark, points=mark.points or 0)) for mark in row.marks]
    return plain("\n\n".join(filter(None, parts))).plain + "\n"


def feedback_page(
    title: str, row: GradeRow, signature: str = "", *, shows_points: bool = True
) -> str:
    """Return a student's page. That of a group whose members' points differ shows none."""
    # Flags, remarks and review reasons may name other students, so the template never gets them.
    reason = row.reason if row.status in ("missing", "refused") else ""
    own = replace(row, flags=(), remarks=(), reason=reason)
    return _render(
        "feedback.html", title, row=own, signature=Markup(signature), shows_points=shows_points
    )


def _points(points: float | None, maximum: float) -> str:
    return (
        "not settled"
        if points is None
        else f"{format_decimal(points)} of {format_decimal(maximum)}"
    )


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text[-1:] in ".!?" else ".")


def _signature(name: str) -> str:
    """Return the tag by which a page names its file, so that a renamed copy is the instructor's."""
    return f'<meta name="generator" content="gpulearn feedback 1: {name}">'


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1024)
    return _signature(unicodedata.normalize("NFC", path.name)).encode(errors="replace") in start


def page_names(out_dir: Path, rows: Sequence[GradeRow]) -> dict[str, str]:
    """Return each student's file name, by their key. They differ even if case is ignored."""
    stems = {}
    for key in (row.student.key for row in rows):
        stem = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFKC", key)).strip("_-")
        stems[key] = stem.encode()[:120].decode(errors="ignore") or "student"
    counts, names = Counter(map(str.casefold, stems.values())), {}
    for key, stem in stems.items():
        path = out_dir / FOLDER / f"{stem}.html"
        is_taken = (path.exists() or path.is_symlink()) and not _is_ours(path)
        if is_taken or counts[stem.casefold()] > 1 or _RESERVED_NAMES.fullmatch(stem):
            stem += "." + hashlib.sha256(key.encode(errors="replace")).hexdigest()[:8]
        names[key] = f"{stem}.html"
    return names


def write_feedback(out_dir: Path, title: str, rows: Sequence[GradeRow]) -> None:
    """Write each student's page, and remove those of students who are gone, but no other file."""
    names = page_names(out_dir, rows)
    wanted = set(names.values())
    for path in list((out_dir / FOLDER).glob("*.html")):
        if unicodedata.normalize("NFC", path.name) not in wanted and _is_ours(path):
            path.unlink()
    for row in rows:
        name = names[row.student.key]
        write_atomically(out_dir / FOLDER / name, feedback_page(title, row, _signature(name)))


@dataclass(frozen=True)
class _ExerciseSummary:
    id: str
    title: str
    lesson: int | None
    outcomes: Counter[str]
    mistakes: list[mistakes.Mistake]

    @property
    def attempts(self) -> int:
        return self.outcomes["passed"] + self.outcomes["failed"]


def _exercises(rows: Sequence[GradeRow]) -> list[_ExerciseSummary]:
    exercises, students = [], [row.student for row in rows]
    for marks in zip(*(row.marks for row in rows), strict=True):
        outcomes = Counter[str](
            mark.verdict.status if mark.verdict else "not-attempted" for mark in marks
        )
        commonest = mistakes.commonest(list(zip(students, marks, strict=True)))
        first = marks[0]
        exercises.append(
            _ExerciseSummary(first.exercise, first.title, first.lesson, outcomes, commonest)
        )
    return exercises


def _written_answers(
    rows: Sequence[GradeRow], index: int
) -> list[tuple[list[GradeRow], WrittenMark]]:
    """Return each submission's mark for one question, with its authors. Unmarked ones are first."""
    authors: dict[object, list[GradeRow]] = {}
    for row in rows:
        if row.status != "missing":
            mark = row.written[index]
            authors.setdefault((row.group, mark) if row.group else row.student.key, []).append(row)
    answers = [(members, members[0].written[index]) for members in authors.values()]
    return sorted(answers, key=lambda answer: answer[1].points is not None)


def write_report(
    out_dir: Path, title: str, rows: Sequence[GradeRow], pairs: Sequence[Pair] = ()
) -> None:
    """Write the instructor's pages: the report, the similar answers and any written answers."""
    scores = [row.score for row in rows if row.status == "graded" and row.score is not None]
    order = ("grader-error", "needs-review", "refused")
    links = {key: f"{FOLDER}/{name}" for key, name in page_names(out_dir, rows).items()}
    questions = [
        (mark.question, _written_answers(rows, index))
        for index, mark in enumerate(rows[0].written if rows else ())
    ]
    report = _render(
        "report.html",
        title,
        rows=rows,
        counts=Counter(row.status for row in rows),
        median=statistics.median(scores) if scores else None,
        waiting=[row for status in order for row in rows if row.status == status],
        unmarked=sum(row.awaits_only_marking for row in rows),
        exercises=_exercises(rows),
        pages=links,
        has_questions=bool(questions),
    )
    write_atomically(out_dir / "report.html", report)
    write_atomically(out_dir / "similarity.html", _render("similarity.html", title, pairs=pairs))
    if questions:
        page = _render(WRITTEN_PAGE, title, questions=questions, pages=links)
        write_atomically(out_dir / WRITTEN_PAGE, page)


def _render(template: str, title: str, **values: object) -> str:
    return _templates().get_template(template).render(title=title, **values)


def _place(location: Location) -> str:
    file = location.file.removeprefix(f"{NOTEBOOK}, ")
    return f"line {location.line}" if file == SCRIPT else f"{file}, line {location.line}"


def _with_code(text: str) -> Markup:
    escaped = str(escape(plain(text[:4000]).plain))
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escaped))


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpulearn.classroom"),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else plain(value).plain,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": format_decimal,
        "plural": plural,
        "commas": "{:,}".format,
        "place": _place,
        "with_code": _with_code,
        "redacted": _redacted,
        "counter": label,
        "summary": mistakes.summary,
        "background": mistakes.background,
        "lesson": mistakes.lesson_for,
        "printed": lambda verdict: printed_text(verdict).plain,
        "sentence": _sentence,
    }
    shared = (resources.files("gpulearn.report") / "templates" / "page.css").read_text("utf-8")
    environment.globals |= {
        "shared_style": Markup(shared),
        "words": {"lucky": LUCKY, "our_fault": OUR_FAULT, "unsettled": UNSETTLED},
        "limits": {"findings": MAX_FINDINGS, "mistakes": MAX_MISTAKES, "lines": MAX_LINES},
    }
    return environment
