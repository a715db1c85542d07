"""Reads the columns and statuses of Moodle's grading worksheet, which are translated.

A column is found by its header in some languages, and otherwise by its place in Moodle's order:
identifier, name, user fields, status, three dates if anyone has an override, group, marker, grade,
maximum, workflow state, "can be changed", time of submission, online text, time of grade, comments.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gpulearn.classroom.sheets import Sheet, heading, parse_number

_IDENTIFIER = ("identifier", "identifiant", "identificador", "identificativo", "id")
_NAME = ("full name", "vollständiger name", "nom complet", "nombre completo", "nome completo")
_STATUS = ("status", "statut", "estado", "estat", "estatus", "stato", "stav", "tila", "статус")
_DUE = ("due date", "fälligkeitsdatum", "date limite", "fecha de entrega", "data de entrega")
_GROUP = ("group", "gruppe", "groupe", "grupo", "gruppo", "groep", "grupa", "группа", "グループ")
_GRADE = ("grade", "bewertung", "note", "calificación", "valutazione")
_MAXIMUM = ("maximum grade", "bestwertung", "note maximale", "calificación máxima")
_CAN_CHANGE = ("grade can be changed", "bewertung kann geändert werden")
_SUBMITTED = ("last modified (submission)", "zuletzt geändert (abgabe)")
_GRADED = ("last modified (grade)", "zuletzt geändert (bewertung)")
_COMMENTS = ("feedback comments", "feedback als kommentar")
_NOT_GROUPS = ("marker", "allow submissions from", "cut-off date", *_DUE)
_IS_SUBMITTED = (
    "submitted for grading",
    "zur bewertung abgegeben",
    "remis pour évaluation",
    "enviado para calificar",
    "opdracht ingestuurd om te beoordelen",
)
_QUALIFIED = re.compile(r"(.+?) ?[(（][^\d()]+[)）]")
_HAS_YEAR = re.compile(r"(?<!\d)\d{4}(?!\d)")


@dataclass(frozen=True)
class Worksheet:
    """The index of each column, or None where there is none.

    Anonymous marking has no `name`, a scale has no `maximum`, and only group work has a `group`.
    """

    identifier: int
    name: int | None
    status: int | None
    due: int | None
    group: int | None
    grade: int | None
    maximum: int | None
    can_change: int | None
    submitted: int | None
    graded: int | None
    comments: int | None


def modified_columns(headers: Sequence[str]) -> list[int]:
    """Return the columns "Last modified (submission)" and "(grade)", known by their form."""
    stems = [(match := _QUALIFIED.fullmatch(header[:200])) and match[1] for header in headers]
    counts = Counter(stems)
    return [column for column, stem in enumerate(stems) if stem and counts[stem] == 2][:2]


def worksheet_of(sheet: Sheet) -> Worksheet | None:
    """Return the columns of a grading worksheet, or None if the table is not one."""
    headers, rows = sheet.headers, [row for row in sheet.rows if any(row.cells[1:])]

    def named(names: Sequence[str], otherwise: int | None = None) -> int | None:
        return next((headers.index(name) for name in names if name in headers), otherwise)

    identifier, modified = named(_IDENTIFIER) or 0, modified_columns(headers)
    grade, maximum, name = named(_GRADE), named(_MAXIMUM), named(_NAME)
    is_numbered = all(re.fullmatch(r"\D{3,}\d+", row[identifier]) for row in rows)
    if not (is_numbered and (modified or None not in (grade, maximum))):
        return None
    submitted = named(_SUBMITTED, modified[0] if modified else None)
    graded = named(_GRADED, modified[1] if modified else None)

    def is_numeric(column: int) -> bool:
        return all(parse_number(row[column], sheet.decimal_mark) is not None for row in rows)

    if maximum is None and submitted and rows:
        places = (submitted - 2, submitted - 3)  # a marking workflow adds a column
        maximum = next((place for place in places if place > 2 and is_numeric(place)), None)
    if maximum is not None and not is_numeric(maximum):
        maximum = None
    if grade is None and maximum:
        grade = maximum - 1
    status = named(_STATUS, _status_column(sheet, grade or 0))
    if name is None and identifier == 0 and status != 1:
        name = 1

    between = list(range(status + 1, grade or 0)) if status else []
    due = between[1] if len(between) >= 3 else None
    rest = [column for column in between[3 if due else 0 :] if headers[column] not in _NOT_GROUPS]
    has_workflow = bool(maximum and submitted and submitted - maximum == 3)
    is_group = len(rest) == 2 or (len(rest) == 1 and not has_workflow)  # or else it is the marker
    is_english = "last modified (submission)" in headers  # so a missing header is not translated
    has_comments = graded is not None and graded + 1 < len(headers) and not is_english
    return Worksheet(
        identifier,
        name,
        status,
        named(_DUE, None if is_english else due),
        named(_GROUP, rest[0] if is_group and not is_english else None),
        grade,
        maximum,
        named(_CAN_CHANGE, submitted - 1 if submitted and not is_english else None),
        submitted,
        graded,
        named(_COMMENTS, graded + 1 if graded and has_comments else None),
    )


def _status_column(sheet: Sheet, grade: int) -> int | None:
    """Return the first column with parts joined by dashes, or else the one after the address."""
    before = [(column, [row[column] for row in sheet.rows]) for column in range(1, grade)]
    for column, cells in before:
        if any(cell.endswith(" -") or extension_in(cell) for cell in cells if " -" in cell):
            return column
    addresses = [column for column, cells in before if any("@" in cell for cell in cells)]
    column = max(addresses, default=1) + 1
    return column if column < grade else None


def _parts(status: str) -> list[str]:
    return re.split(r" +[-–—](?: +|$)|\n", status)


def extension_in(status: str) -> str:
    """Return the date of the extension in a status, as it is written there, or "" if it has none.

    In every language it is the last part, and the only one with a year: `Label: DATE`.
    """
    parts = _parts(status)
    dated = [index for index, part in enumerate(parts) if _HAS_YEAR.search(part)]
    text = " ".join(filter(None, parts[dated[0] :])) if dated else ""
    return re.sub(r"^\D*[:：]\s*", "", text)


def unfinished(statuses: Sequence[str]) -> dict[str, str]:
    """Return the statuses that may mean a draft or a reopened attempt, each with its first part.

    `statuses` are those of everyone who has a time of submission. A draft's has the form
    `Draft (not submitted)`. In a language that is not listed, the most common other one is taken
    to mean "submitted".
    """
    states = {status: _parts(status)[0] for status in statuses if status}
    drafts = {
        state
        for state in states.values()
        if _QUALIFIED.fullmatch(state[:200]) or heading(state) in ("draft", "reopened")
    }
    counts = Counter(
        states[status] for status in statuses if status and states[status] not in drafts
    )
    final = {state for state in counts if heading(state) in _IS_SUBMITTED}
    final = final or {state for state, count in counts.items() if 2 * count > counts.total()}
    return {status: state for status, state in states.items() if state not in final}
