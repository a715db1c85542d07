"""Reads the instructor's edits from grades.csv. Each one is kept, or the file is refused.

Every row has a stamp, under which the state remembers its cells as they were written. So an edit is
recognized even in a copy that stayed open through a later run. The stamp also holds a checksum of
each cell that gpulearn computed, so the file alone is enough if the state is lost.
"""

from __future__ import annotations

import copy
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpulearn.classroom import sheets
from gpulearn.classroom.assignments.assignment import Assignment
from gpulearn.classroom.records import Student
from gpulearn.classroom.scores.identity import Identity, digest
from gpulearn.classroom.scores.scoring import COMMENT, DAYS_LATE, SCORE
from gpulearn.classroom.store import FORMAT
from gpulearn.findings import UsageError

STUDENT, NAME, STATUS, STAMP = "student", "name", "status", "stamp"
READ_ONLY = ("max_score", STATUS, "reason", "flags")
OWN_COLUMN = "own:"  # before the header of a column that the instructor added
Cells = dict[str, float | str | None]
_CHECKSUM_DIGITS = 6
_STAMP = re.compile(r"r[0-9a-f]{12}x([0-9a-f]*)x([0-9a-f]*)")


@dataclass
class EditState:
    """The contents of edits.json. Students are listed under their keys in the last run."""

    overrides: dict[str, dict[str, float | str]]
    written: dict[str, tuple[str, Cells]]  # by stamp, with the latest last
    files: list[str]  # a digest of each recent grades.csv
    listed: list[str] = field(default_factory=list)  # the students who have a row
    columns: list[str] = field(default_factory=list)  # gpulearn's, in the last grades.csv
    own_columns: list[str] = field(default_factory=list)  # the instructor's
    identities: dict[str, Identity] = field(default_factory=dict)
    added: list[str] = field(default_factory=list)  # the students whom the instructor added
    newcomers: list[str] = field(default_factory=list)  # each may be a student who was renamed
    format: int = FORMAT

    def identity(self, key: str) -> Identity:
        """Return what is known of a student, which in a folder from 0.1.0 is only their key."""
        return self.identities.get(key) or Identity(Student(key, key))


@dataclass(frozen=True)
class Edits:
    """The state with a file's edits applied.

    `unverified` has the numbers of rows for which neither state nor stamp says what was typed.
    """

    state: EditState
    warnings: list[str] = field(default_factory=list)
    unverified: dict[str, dict[str, float]] = field(default_factory=dict)


def point_columns(assignment: Assignment) -> list[str]:
    """Return the column of each exercise and written question."""
    exercises = [task.folder.id for task in assignment.tasks]
    return [*exercises, *(question.id for question in assignment.questions)]


def all_columns(assignment: Assignment) -> list[str]:
    """Return the columns that gpulearn writes, in order."""
    start = [STUDENT, NAME, SCORE, "max_score", STATUS, "reason", DAYS_LATE]
    return [*start, *point_columns(assignment), "flags", COMMENT, STAMP]


def stamp_for(identity: Identity, cells: Cells, computed: Collection[str]) -> str:
    """Return a row's stamp. `computed` names the numbers that the instructor did not type."""
    checksums = "".join(_checksum(column, cells[column]) for column in computed)
    return f"r{digest(cells)}x{identity.id_digest}x{checksums}"  # never a number


def _checksum(column: str, value: object) -> str:
    text = sheets.format_decimal(value, 6) if isinstance(value, int | float) else value
    return digest([column, text], _CHECKSUM_DIGITS)


def read_edits(path: Path, saved: EditState, assignment: Assignment) -> Edits:
    """Return `saved` with the edits in the file applied. A cleared cell ends its override."""
    reader = _Reader(path, copy.deepcopy(saved), assignment)
    reader.read()
    return reader.edits


class _Reader:
    def __init__(self, path: Path, state: EditState, assignment: Assignment) -> None:
        self.edits = Edits(state)
        self._path, self._state, self._assignment = path, state, assignment
        self._latest = dict(state.written.values())
        self._columns = state.columns or all_columns(assignment)
        if not state.columns and self._latest:  # 0.1.0 recorded no columns
            last_cells = list(self._latest.values())[-1]
            points = point_columns(assignment)
            self._columns = [name for name in self._columns if name not in points]
            self._columns += [name for name in last_cells if name not in self._columns]
        self._known = {sheets.heading(name): name for name in all_columns(assignment)}
        self._known |= {sheets.heading(name): name for name in self._columns}
        self._sheet = sheets.read_sheet(path, self._likeness, "the columns of grades.csv")
        self._keys_by_name: dict[str, set[str]] = {}
        for key in state.listed:
            student = state.identity(key).student
            for name in (key, student.name, *student.aliases):
                self._keys_by_name.setdefault(name.casefold(), set()).add(key)

    def _likeness(self, headings: list[str]) -> int:
        return len(self._known.keys() & headings)

    def _refusal(self, problem: str) -> UsageError:
        return UsageError(f"{self._path} {problem} The file was left as it is.")

    def read(self) -> None:
        """Apply every row of the file to `edits`."""
        self.edits.warnings.extend(self._sheet.warnings)
        columns = self._header()
        own_columns = [name for name in columns.values() if name.startswith(OWN_COLUMN)]
        seen: list[str] = []
        for record in self._sheet.rows:
            line = {name: sheets.as_typed(record[index]) for index, name in columns.items()}
            if not (line[STUDENT] or line.get(STAMP) in self._state.written):
                raise self._refusal(f"has no student on line {record.line}. Add one, or clear it.")
            key, before = self._find(line)
            if key in seen:
                raise self._refusal(f"has two rows with the name or {STAMP} of {key}. Delete one.")
            seen.append(key)
            if before is None:
                self._read_unknown_row(key, line)
            else:
                self._read_row(key, before, line)
            # A column is missing because it was deleted, or because the copy predates it.
            own_columns += [
                name
                for name in self._state.own_columns
                if before and name not in before and name not in own_columns
            ]
        self._state.own_columns, self._state.listed = own_columns, seen
        for overrides in self._state.overrides.values():
            for name in [name for name in overrides if name.startswith(OWN_COLUMN)]:
                if name not in own_columns:
                    del overrides[name]

    def _header(self) -> dict[int, str]:
        """Return each column's name, by its position."""
        sheet, columns = self._sheet, {}
        if any(any(record.cells) for record in sheet.records if record.line < sheet.header.line):
            raise self._refusal("has text above its header. Move it to a column of your own.")
        for index, heading in enumerate(sheet.headers):
            if heading:
                own_name = OWN_COLUMN + sheets.as_typed(sheet.header[index])
                columns[index] = self._known.get(heading, own_name)
            elif any(record[index] for record in sheet.rows):
                raise self._refusal(f"has no header over column {index + 1}. Give it one.")
        for name, count in Counter(columns.values()).items():
            if count > 1:
                raise self._refusal(f"has two columns called `{name.removeprefix(OWN_COLUMN)}`.")
        missing = [name for name in self._columns if name not in columns.values()]
        new = [
            name.removeprefix(OWN_COLUMN)
            for name in columns.values()
            if name.startswith(OWN_COLUMN) and name not in self._state.own_columns
        ]
        if missing and (new or STUDENT in missing):
            beside = f", and has a new column `{new[0]}`" if new else ""
            raise self._refusal(f"has no column `{missing[0]}`{beside}. Put that header back.")
        return columns

    def _find(self, line: Mapping[str, str]) -> tuple[str, Cells | None]:
        """Return whose row it is, and its cells as they were written, if they are known."""
        name = line[STUDENT]
        if stamped := self._state.written.get(line.get(STAMP, "")):
            key, before = stamped
            if name not in (key, before.get(STUDENT)) and name in self._latest:
                raise self._refusal(
                    f"gives the row of {name} the {STAMP} of {key}. If only some columns were "
                    f"sorted, undo that. Otherwise delete the {STAMP} column."
                )
            return key, before
        keys = {name} if name in self._latest else self._keys_by_name.get(name.casefold(), {name})
        if len(keys) > 1:
            raise self._refusal(f"has a row for {name}, who may be {' or '.join(sorted(keys))}.")
        (key,) = keys
        return key, self._latest.get(key)

    def _read_row(self, key: str, before: Cells, line: Mapping[str, str]) -> None:
        self._check_read_only(key, before, line)
        overrides = self._state.overrides.setdefault(key, {})
        for column, text in line.items():
            if column in (STUDENT, NAME, STAMP, *READ_ONLY):
                continue
            old, new = before.get(column), self._value(key, column, text)
            if column == DAYS_LATE and column not in before:
                self._read_unrecorded_days(key, new, line)
            elif new == old:
                is_old_copy = old != self._latest[key].get(column)
                if is_old_copy and overrides.get(column, new) != new:  # restored, or untouched?
                    self.edits.warnings.append(
                        f"{self._path.name} was saved from a copy older than your change to "
                        f"{column.removeprefix(OWN_COLUMN)} for {key}. That change stands. To undo "
                        "it, open the file afresh."
                    )
            elif new is None:
                overrides.pop(column, None)
            else:
                self._override(key, column, new)

    def _read_unknown_row(self, key: str, line: Mapping[str, str]) -> None:
        """Read a row that the instructor added, or one whose state was lost."""
        stamp = _STAMP.fullmatch(line.get(STAMP, ""))
        is_added = bool(self._state.written) or line.get(STAMP) == ""
        student = Student(key, line.get(NAME) or key)
        self._state.identities[key] = Identity(student, stamp[1] if stamp and not is_added else "")
        if is_added:
            self._state.added.append(key)
            expected: Cells = dict.fromkeys(READ_ONLY) | {"max_score": self._assignment.max_score}
            self._check_read_only(key, expected, line)
        checksums = re.findall("." * _CHECKSUM_DIGITS, stamp[2]) if stamp else []
        for column, text in line.items():
            if column in (STUDENT, NAME, STAMP, *READ_ONLY):
                continue
            if (value := self._value(key, column, text)) is None:
                continue
            if is_added:
                if (column, value) != (DAYS_LATE, 0):
                    self._override(key, column, value)
            elif isinstance(value, str) or (stamp and _checksum(column, value) not in checksums):
                self._override(key, column, value)
            elif not stamp and column == DAYS_LATE:
                self._read_unrecorded_days(key, value, line)
            elif not stamp and (value or line.get(STATUS) not in ("missing", "refused")):
                self.edits.unverified.setdefault(key, {})[column] = value

    def _read_unrecorded_days(
        self, key: str, days: float | str | None, line: Mapping[str, str]
    ) -> None:
        """Read `days_late` from a 0.1.0 file, where only a graded row's reason has the original."""
        stated = re.search(r"(\d+) days? late \(", line.get("reason", ""))
        if not isinstance(days, float) or days == (int(stated[1]) if stated else 0):
            return
        if stated or ("reason" in line and line.get(STATUS) == "graded"):
            self._override(key, DAYS_LATE, days)
        else:
            self.edits.unverified.setdefault(key, {})[DAYS_LATE] = days

    def _override(self, key: str, column: str, value: float | str) -> None:
        if column == DAYS_LATE and not self._assignment.deadline:
            raise self._refusal(
                f"gives {key} a count under {DAYS_LATE}, and the assignment has no deadline. Add "
                "one, or clear the cell."
            )
        self._state.overrides.setdefault(key, {})[column] = value

    def _value(self, key: str, column: str, text: str) -> float | str | None:
        if not text or column == COMMENT or column.startswith(OWN_COLUMN):
            return text or None
        value = sheets.parse_number(text, self._sheet.decimal_mark)
        if value is None or not 0 <= value < 1e6 or (column == DAYS_LATE and value % 1):
            wanted = "a whole number" if column == DAYS_LATE else "a number"
            raise self._refusal(
                f"says that {key} has {text!r} under {column}. Put {wanted} there, from 0 up and "
                "with nothing that could be a thousands separator, or clear the cell."
            )
        return value

    def _check_read_only(self, key: str, before: Cells, line: Mapping[str, str]) -> None:
        for column in (STUDENT, NAME, *READ_ONLY):
            text, old = line.get(column, ""), before.get(column)
            if not text or column not in before or (column, text) == (STATUS, "graded"):
                continue
            if isinstance(old, float):
                is_same = sheets.parse_number(text, self._sheet.decimal_mark) == old
            else:
                is_same = _letters(text) == _letters(old or "")
            if is_same:
                continue
            if column in (STUDENT, NAME) or not str(old).isascii():  # a spreadsheet may change it
                self.edits.warnings.append(
                    f"{self._path.name} had {text[:80]!r} under {column} for {key}. That cell "
                    "cannot be edited, so it was written again."
                )
            else:
                raise self._refusal(
                    f"gives {key} {text[:80]!r} under {column}, which cannot be edited. Clear the "
                    f"cell. Change a grade under {SCORE}, and keep notes in a column of your own."
                )


def _letters(text: str) -> Sequence[str]:
    """Return what a spreadsheet leaves alone in a text: not its case, spacing or leading zeros."""
    return re.findall(r"[^\W_]+", text.casefold().lstrip("0"))
