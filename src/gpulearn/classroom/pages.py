"""A feedback page for each student, and the instructor's report. Neither needs a network."""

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

import jinja2
from markupsafe import Markup, escape

from gpulearn.classroom import mistakes
from gpulearn.classroom.records import Mark, Row
from gpulearn.classroom.sheets import figure
from gpulearn.classroom.sources import NOTEBOOK, SCRIPT
from gpulearn.findings import Finding, Location
from gpulearn.grading.counters import label
from gpulearn.grading.verdict import Verdict
from gpulearn.report.terminal import WIDTH, plain
from gpulearn.report.verdicts import LUCKY, printed_text, verdict_text
from gpulearn.storage import write_atomically
from gpulearn.text import plural

FOLDER = "feedback"
MOST_FINDINGS, MOST_MISTAKES, MOST_LINES = 10, 6, 6
OUR_FAULT = "This could not be graded. The fault is not yours, and it does not count as a zero."
UNSETTLED = "Your instructor will settle the points for this exercise."
_DEVICES = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)  # on Windows


def _shown(verdict: Verdict) -> Verdict:
    """Without the grader's own traceback, or a line of a solution that the exercise lends."""

    def own(finding: Finding) -> Finding:
        places = tuple(it for it in finding.locations if not it.file.endswith("(solution)"))
        return replace(finding, locations=places)

    note = "" if verdict.status == "grader-error" else verdict.note
    return replace(verdict, note=note, findings=tuple(map(own, verdict.findings)))


def feedback_text(mark: Mark) -> str:
    """One exercise's feedback as plain text, for a platform to show."""
    if mark.verdict is None:
        return plain(f"{mark.exercise}: {mark.reason or 'no answer was found'}").plain
    paragraphs = [verdict_text(_shown(mark.verdict), WIDTH).plain]
    if mark.source:
        paragraphs.append(f"Your answer was read from {mark.source}.")
    if mark.points is None and mark.verdict.status != "grader-error":
        paragraphs.append(f"{UNSETTLED} ({mark.reason})")
    return plain("\n\n".join(paragraphs)).plain


def _signature(name: str) -> str:
    """A page names its own file, so that a copy under another name is the instructor's."""
    return f'<meta name="generator" content="gpulearn feedback 1: {name}">'


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1024)
    return _signature(unicodedata.normalize("NFC", path.name)).encode(errors="replace") in start


def page_names(out_dir: Path, rows: Sequence[Row]) -> dict[str, str]:
    """Each student's file, by their key. They differ even where capitals do not count."""
    stems = {}
    for key in (row.student.key for row in rows):
        stem = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFKC", key)).strip("_-")
        stems[key] = stem.encode()[:120].decode(errors="ignore") or "student"
    counts, names = Counter(it.casefold() for it in stems.values()), {}
    for key, stem in stems.items():
        path = out_dir / FOLDER / f"{stem}.html"
        is_taken = (path.exists() or path.is_symlink()) and not _is_ours(path)
        if is_taken or counts[stem.casefold()] > 1 or _DEVICES.fullmatch(stem):
            stem += "." + hashlib.sha256(key.encode(errors="replace")).hexdigest()[:8]
        names[key] = f"{stem}.html"
    return names


def write_feedback(out_dir: Path, title: str, rows: Sequence[Row]) -> None:
    """Pages from an earlier run are removed if their students are gone. Other files are left."""
    names, template = page_names(out_dir, rows), _templates().get_template("feedback.html")
    wanted = set(names.values())
    for path in list((out_dir / FOLDER).glob("*.html")):
        if unicodedata.normalize("NFC", path.name) not in wanted and _is_ours(path):
            path.unlink()
    for row in rows:
        name = names[row.student.key]
        # Flags, remarks and doubts may name other students, so the template is never given them.
        reason = row.reason if row.status in ("missing", "refused") else ""
        own = replace(row, flags=(), remarks=(), reason=reason)
        page = template.render(title=title, row=own, signature=Markup(_signature(name)))
        write_atomically(out_dir / FOLDER / name, page)


@dataclass(frozen=True)
class _Exercise:
    id: str
    title: str
    lesson: int | None
    outcomes: Counter[str]
    mistakes: list[mistakes.Mistake]

    @property
    def attempts(self) -> int:
        return self.outcomes["passed"] + self.outcomes["failed"]


def _exercises(rows: Sequence[Row]) -> list[_Exercise]:
    exercises = []
    for first in rows[0].marks if rows else ():
        marks = [
            (row.student, it) for row in rows for it in row.marks if it.exercise == first.exercise
        ]
        outcomes = Counter[str](
            it.verdict.status if it.verdict else "not-attempted" for _, it in marks
        )
        exercises.append(
            _Exercise(
                first.exercise, first.title, first.lesson, outcomes, mistakes.commonest(marks)
            )
        )
    return exercises


def write_report(out_dir: Path, title: str, rows: Sequence[Row]) -> None:
    scores = [row.score for row in rows if row.status == "graded" and row.score is not None]
    order = ("grader-error", "needs-review", "refused")
    page = _templates().get_template("report.html")
    text = page.render(
        title=title,
        rows=rows,
        counts=Counter(row.status for row in rows),
        median=statistics.median(scores) if scores else None,
        waiting=[row for status in order for row in rows if row.status == status],
        exercises=_exercises(rows),
        pages={key: f"{FOLDER}/{name}" for key, name in page_names(out_dir, rows).items()},
    )
    write_atomically(out_dir / "report.html", text)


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
        "figure": figure,
        "plural": plural,
        "commas": "{:,}".format,
        "place": _place,
        "with_code": _with_code,
        "shown": _shown,
        "counter": label,
        "summary": mistakes.summary,
        "background": mistakes.background,
        "lesson": mistakes.lesson_for,
        "printed": lambda verdict: printed_text(verdict).plain,
        "sentence": lambda text: text[:1].upper() + text[1:] + "." * (text[-1:] not in ".!?"),
    }
    shared = (resources.files("gpulearn.report") / "templates" / "page.css").read_text("utf-8")
    environment.globals |= {
        "shared_style": Markup(shared),
        "words": {"lucky": LUCKY, "our_fault": OUR_FAULT, "unsettled": UNSETTLED},
        "most": {"findings": MOST_FINDINGS, "mistakes": MOST_MISTAKES, "lines": MOST_LINES},
    }
    return environment
