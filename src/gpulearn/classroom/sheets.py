"""Reads tables from CSV files and workbooks, and writes CSV that is safe in a spreadsheet."""

from __future__ import annotations

import codecs
import contextlib
import csv
import functools
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpulearn.classroom.workbooks import visible_sheets
from gpulearn.findings import UsageError
from gpulearn.storage import ANY_BYTES, ENCODINGS, decode, read_bytes
from gpulearn.text import format_list

MAX_BYTES = 16 << 20
MAX_TITLE_ROWS = 50
MAX_SHOWN_CELLS = 50
DELIMITERS = ",;\t|"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_LOCALES = {".": "en", ",": "de"}  # by their decimal marks
_BLANK_SEPARATOR = re.compile(r"(?<=\d)[ '’](?=\d{3}\b)")  # of thousands
_FORMULA = re.compile(r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r])")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]")


@dataclass(frozen=True)
class Record:
    """A row and the line on which it starts. `original` has its cells as they were saved."""

    line: int
    original: tuple[str, ...]

    @functools.cached_property
    def cells(self) -> tuple[str, ...]:
        """The cells, without padding, invisible characters or Excel's `="..."`."""
        return tuple(map(_tidy, self.original))

    def __getitem__(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    """A table. `is_encoding_assumed` if it is not Unicode, and nobody named its encoding."""

    path: Path
    records: tuple[Record, ...]
    header: Record
    delimiter: str = ","
    is_encoding_assumed: bool = False

    @functools.cached_property
    def headers(self) -> list[str]:
        """The header's cells, as `heading` spells them."""
        return [heading(cell) for cell in self.header.cells]

    @functools.cached_property
    def rows(self) -> list[Record]:
        """The records below the header, except for empty ones and repeats of the header."""
        below = (record for record in self.records if record.line > self.header.line)
        return [row for row in below if any(row.cells) and row.cells != self.header.cells]

    @functools.cached_property
    def decimal_mark(self) -> str:
        """The decimal mark of the table's own numbers, or else the one that suits its delimiter."""
        matches = (
            re.fullmatch(r"\d+([.,])\d\d?", cell) for row in self.rows for cell in row.cells[2:]
        )
        return next((match[1] for match in matches if match), "," if self.delimiter == ";" else ".")

    @property
    def warnings(self) -> list[str]:
        """A warning with the cells that depend on the encoding, if that was only assumed."""
        if not self.is_encoding_assumed:
            return []
        cells = (cell[:60] for row in self.rows for cell in row.cells if not cell.isascii())
        if not (affected := format_list(map(repr, cells), MAX_SHOWN_CELLS)):
            return []
        return [
            f"{self.path} is not UTF-8, so it was read as Windows-1252. That gives {affected}. If "
            "any is wrong, save the file as CSV in UTF-8."
        ]


def heading(cell: str) -> str:
    """Return a header in lower case, with single spaces between its words."""
    return " ".join(unicodedata.normalize("NFC", cell).lower().replace("_", " ").split())


def _tidy(cell: str) -> str:
    cell = re.sub(r'^="(.*)"$', r"\1", cell.replace("\ufeff", "").replace("\u200b", "").strip())
    return unicodedata.normalize("NFC", cell.replace("\xa0", " ").replace("\r\n", "\n"))


def read_sheet(
    path: Path, likeness: Callable[[list[str]], int], wanted: str, encoding: str | None = None
) -> Sheet:
    """Return the table in a CSV file or workbook.

    `likeness` scores a row of headings as the header, where 0 rules it out. The best header decides
    the delimiter, or the workbook's sheet. `wanted` describes the header in an error.
    """
    data, text, is_assumed = read_bytes(path, MAX_BYTES), "", False
    if data.startswith(_WORKBOOK_SIGNATURES):
        readings = [(records, ",") for records in _workbook_records(path, data)]
    else:
        text, is_assumed = _text(path, data, encoding)
        readings = list(_csv_records(text))
    candidates = []
    for records, delimiter in readings:
        top = [record for record in records if any(record.cells)][:MAX_TITLE_ROWS]
        scores = [likeness([heading(cell) for cell in record.cells]) for record in top]
        if any(scores):
            sheet = Sheet(path, records, top[scores.index(max(scores))], delimiter)
            candidates.append(((max(scores), len(sheet.headers), -len(_too_long(sheet))), sheet))
    if not candidates:
        raise UsageError(f"{path} has no header row with {wanted}.")
    sheet = max(candidates, key=lambda candidate: candidate[0])[1]
    if text:
        _check_quoting(sheet, text)
    return replace(sheet, is_encoding_assumed=is_assumed)


def _text(path: Path, data: bytes, encoding: str | None) -> tuple[str, bool]:
    """Return the file's text, and whether its encoding was only assumed."""
    try:
        codec = codecs.lookup(encoding).name if encoding else ENCODINGS[-1]
    except LookupError:
        raise UsageError(f"{encoding!r} is not an encoding. One example is windows-1250.") from None
    text, used = decode(data, ["utf-8", codec])
    if used == ANY_BYTES or "\0" in text:
        raise UsageError(
            f"{path} is not text in UTF-8, UTF-16 or {encoding or 'Windows-1252'}. Save it as CSV "
            "in UTF-8, or name its encoding with --encoding."
        )
    return text, used == codec and not encoding


def _csv_records(text: str) -> Iterator[tuple[tuple[Record, ...], str]]:
    """Yield the records that each delimiter gives. `csv.Sniffer` is misled by title rows."""
    for delimiter in DELIMITERS:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        records, start = [], 1
        with contextlib.suppress(csv.Error):
            for cells in reader:
                records.append(Record(start, tuple(cells)))
                start = reader.line_num + 1
            yield tuple(records), delimiter


def _workbook_records(path: Path, data: bytes) -> Iterator[tuple[Record, ...]]:
    """Yield the records of each visible sheet."""
    for rows in visible_sheets(path, data):
        yield tuple(Record(line, tuple(map(_cell_text, row))) for line, row in enumerate(rows, 1))


def _cell_text(value: object) -> str:
    return format_decimal(value, 9) if isinstance(value, float) else str(value)


def _too_long(sheet: Sheet) -> list[Record]:
    return [row for row in sheet.rows if any(row.cells[len(sheet.headers) :])]


def _check_quoting(sheet: Sheet, text: str) -> None:
    if rows := _too_long(sheet):
        raise UsageError(
            f"{sheet.path}, line {rows[0].line}: there are more cells than headers. "
            f"Put quotes around a cell that holds {sheet.delimiter!r}."
        )
    lines = io.StringIO(text.rstrip(), newline="").readlines()
    ends = [record.line - 1 for record in sheet.records[1:]] + [len(lines)]
    for record, end in zip(sheet.records, ends, strict=True):
        if end > record.line and "".join(lines[record.line - 1 : end]).count('"') % 2:
            raise UsageError(f"{sheet.path}, line {record.line}: a quote is never closed.")


def as_typed(cell: str) -> str:
    """Return a cell without the apostrophe that kept it from being a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _written(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return format_decimal(value, 6)
    text = _CONTROL.sub("\ufffd", str(value))
    return f"'{text}" if not isinstance(value, int) and _FORMULA.match(text) else text


def table_text(rows: Sequence[Sequence[object]]) -> str:
    """Return CSV in which no text is a formula, whichever delimiter the spreadsheet expects."""
    output = io.StringIO()
    for row in rows:
        cells = [_written(value) for value in row]
        could_split = any(re.search("[;\t\r]", cell) for cell in cells)
        csv.writer(
            output, lineterminator="\n", quoting=csv.QUOTE_ALL if could_split else csv.QUOTE_MINIMAL
        ).writerow(cells)
    return output.getvalue()


def format_decimal(value: float, places: int = 2) -> str:
    """Return a number with at most `places` decimals, and no trailing zeros."""
    return f"{round(value, places) + 0.0:.{places}f}".rstrip("0").rstrip(".")


def parse_number(text: str, decimal_mark: str = "") -> float | None:
    """Return the number that a cell holds, or None if it holds none or is ambiguous.

    `7.125` is ambiguous unless it has the table's `decimal_mark`. `1,000` always is.
    """
    from babel.numbers import NumberFormatError, parse_decimal

    text = unicodedata.normalize("NFKC", text).strip().replace("−", "-")
    if len(text) > 40 or "_" in text:
        return None
    readings = {}
    for mark, locale in _LOCALES.items():
        with contextlib.suppress(NumberFormatError, ArithmeticError, ValueError):
            readings[mark] = float(
                parse_decimal(_BLANK_SEPARATOR.sub("", text), locale, strict=True)
            )
    values = set(readings.values())
    if len(values) > 1 and decimal_mark and decimal_mark in text and not text.endswith(",000"):
        values = {readings[decimal_mark]}
    return values.pop() if len(values) == 1 and all(map(math.isfinite, values)) else None
