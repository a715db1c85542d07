"""Written questions: reading them from an assignment, handing them out, and finding the answers.

An answer is found by the visible text above it. Colab and other editors drop cell metadata, and
students add, split and retype cells, so nothing here depends on a cell's id, type or position.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence

from gpulearn.classroom.assignments.settings import Table
from gpulearn.classroom.records import Document, Question
from gpulearn.findings import UsageError
from gpulearn.text import plural

ANSWERS_FILE = "answers.md"
MAX_QUESTIONS = 50
MAX_ANSWER_LENGTH = 20_000
PLACEHOLDER = "*Replace this line with your answer, and keep the line above it.*"
# A question's id is its column in grades.csv, so it cannot be one of these.
_RESERVED_IDS = (
    *("student", "name", "score", "max_score", "status", "reason", "days_late"),
    *("flags", "comment", "stamp"),
)
_ID = r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}"
_HEADING = re.compile(rf"#[# ]*Question ({_ID})(?: \([^()]*\))?[:.]?(.*)", re.IGNORECASE)
_ANSWER_LABEL = re.compile(rf"[#*_ ]*Your answer to ({_ID})[*_]*:?[*_]*(.*)", re.IGNORECASE)


def read_questions(top: Table, default_points: float) -> tuple[Question, ...]:
    """Return the `[[questions]]` of an assignment's TOML file."""
    entries = top.values.get("questions", [])
    if not isinstance(entries, list) or len(entries) > MAX_QUESTIONS:
        raise top.refusal("questions", f"up to {MAX_QUESTIONS} tables, each under [[questions]]")
    questions: dict[str, Question] = {}
    for number, entry in enumerate(entries, 1):
        table = Table(entry, f"question {number}", ("id", "prompt", "points"))
        name = table.text("id")
        if not re.fullmatch(_ID, name):
            raise table.refusal("id", 'up to 40 letters, digits and hyphens, such as "why-tiles"')
        if name.lower() in (*_RESERVED_IDS, *questions):
            raise UsageError(f"question {number} needs another id: grades.csv has a column {name}.")
        points = table.number("points", default_points)
        questions[name.lower()] = Question(name, table.text("prompt"), points)
    return tuple(questions.values())


def format_points(points: float) -> str:
    """Return points as a handout shows them: `1 point`, `2.5 points`."""
    return plural(int(points) if points == int(points) else round(points, 2), "point")


def notebook_cells(questions: Sequence[Question]) -> list[str]:
    """Return the Markdown cells that end a handout: each question, and a cell for its answer."""
    cells = []
    for question in questions:
        worth = format_points(question.points)
        cells.append(f"## Question {question.id} ({worth})\n\n{question.prompt}")
        cells.append(f"**Your answer to {question.id}:**\n\n{PLACEHOLDER}")
    return cells


def answers_file(questions: Sequence[Question]) -> str:
    """Return the text of a folder handout's `ANSWERS_FILE`."""
    return "\n\n".join(notebook_cells(questions)) + "\n"


def find_answers(
    questions: Sequence[Question], documents: Iterable[Document]
) -> dict[str, tuple[Document, ...]]:
    """Return the distinct answers to each question, by its id, each named after its file."""
    answers: dict[str, dict[str, Document]] = {question.id: {} for question in questions}
    for document in documents if questions else ():
        for name, lines in _sections(questions, _lines(document)).items():
            text = "\n".join(lines).strip("\n")
            if len(text) > MAX_ANSWER_LENGTH:
                text = f"{text[:MAX_ANSWER_LENGTH]}\n\n[The rest is in {document.name}.]"
            if text:
                answers[name].setdefault(" ".join(text.split()), Document(document.name, text))
    return {name: tuple(versions.values()) for name, versions in answers.items()}


def _lines(document: Document) -> list[str]:
    """Return the lines of a notebook's cells, of any type, or else those of the file."""
    try:
        cells = json.loads(document.text)["cells"]
        return "\n\n".join("".join(cell["source"]) for cell in cells).splitlines()
    except (ValueError, KeyError, TypeError, RecursionError):
        lines = document.text.splitlines()
    if document.name.lower().endswith(".py"):  # Colab's download puts Markdown cells in strings
        return [line.removeprefix('"""').removesuffix('"""') for line in lines]
    return lines


def _sections(questions: Sequence[Question], lines: Iterable[str]) -> dict[str, list[str]]:
    """Return the lines under each question's heading or label, without the handout's own."""
    by_id = {question.id.lower(): question for question in questions}
    sections: dict[str, list[str]] = {}
    section: list[str] = []
    prompt_lines: set[str] = set()
    for line in lines:
        heading = _HEADING.fullmatch(line.strip())
        marker = heading or _ANSWER_LABEL.fullmatch(line.strip())
        if marker and (question := by_id.get(marker[1].lower())):
            section = sections.setdefault(question.id, [])
            prompt_lines = set(map(str.strip, question.prompt.splitlines())) if heading else set()
            line = marker[2].strip()
        text = line.replace(PLACEHOLDER, "").rstrip()
        is_repeated_blank = not text and section[-1:] == [""]
        if not (is_repeated_blank or (text and text.strip() in prompt_lines)):
            section.append(text)
    return sections
