"""A platform's table of grades, and the two files that are made from it."""

from __future__ import annotations

import codecs
import csv
import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from gpulearn.classroom.records import GradeRow
from gpulearn.classroom.sheets import Record, Sheet, format_decimal, parse_number

NewCells = Mapping[int, Mapping[int, str]]  # by a record's line, and then by column


@dataclass(frozen=True)
class Export(ABC):
    """The export that the instructor gave as the roster. `grade` is the assignment's column."""

    platform: ClassVar[str]
    instructions: ClassVar[str]
    grades_whole_groups: ClassVar[bool] = False
    sheet: Sheet
    grade: int

    @abstractmethod
    def maximum(self, record: Record) -> float:
        """Return the points that the platform gives for full marks."""

    @abstractmethod
    def obstacle(self, record: Record, grade: float) -> str:
        """Return why this grade cannot be imported into this row, or else ""."""

    @abstractmethod
    def required_columns(self) -> list[int]:
        """Return the columns that the importer needs, in its order."""

    def alteration(self, row: GradeRow) -> str:
        """Return how the platform may wrongly alter this score after the import, or else ""."""
        return ""

    def dates(self, record: Record, corrected_at: str) -> dict[int, str]:
        """Return the dates that a changed row needs, by column, so that it is not skipped."""
        return {}

    def scaled(self, record: Record, score: float, max_score: float) -> str:
        """Return a score on the platform's scale. An assignment of 0 points is extra credit."""
        maximum = self.maximum(record)
        return format_decimal(score * maximum / max_score if maximum and max_score else score)

    def stored_grade(self, record: Record) -> str:
        """Return the grade in a row, spelled as `scaled` spells it if it is a number."""
        value = parse_number(record[self.grade], self.sheet.decimal_mark)
        return record[self.grade] if value is None else format_decimal(value)

    def changed_rows(self, cells: NewCells) -> bytes:
        """Return the file to upload, which has only the rows and columns that it must.

        Both importers write every cell that differs from what they hold. So any other cell of the
        export would undo a change that was made after the export was downloaded.
        """
        records = [self.sheet.header, *(row for row in self.sheet.rows if row.line in cells)]
        rows = [self._cells(record, cells) for record in records]
        for record, row in zip(records[1:], rows[1:], strict=True):
            if self.grade not in cells[record.line]:  # a decimal comma needs the importer's locale
                row[self.grade] = self.stored_grade(record)
        columns = self.required_columns()
        return _csv(([row[column] for column in columns] for row in rows), ",", "utf-8")

    def whole_copy(self, cells: NewCells) -> bytes:
        """Return the whole export with its new cells, in a form that both importers read."""
        rows = []
        for record in (self.sheet.header, *self.sheet.rows):
            row = self._cells(record, cells)
            if self.grade in cells.get(record.line, {}):
                row[self.grade] = row[self.grade].replace(".", self.sheet.decimal_mark)
            rows.append(row)
        encoding = "utf-8-sig" if _has_byte_order_mark(self.sheet.path) else "utf-8"
        return _csv(rows, ";" if self.sheet.delimiter == ";" else ",", encoding)

    def _cells(self, record: Record, cells: NewCells) -> list[str]:
        width, new = len(self.sheet.headers), cells.get(record.line, {})
        padded = [*record.original, *[""] * width][:width]
        return [new.get(column, text) for column, text in enumerate(padded)]


def _has_byte_order_mark(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8


def _csv(rows: Iterable[Sequence[str]], delimiter: str, encoding: str) -> bytes:
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter).writerows(rows)
    return output.getvalue().encode(encoding)
