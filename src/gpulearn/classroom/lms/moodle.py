"""Moodle's "Upload grading worksheet", and its "Upload multiple feedback files in a zip".

The rules are those of moodle's mod/assign/feedback: offline/locallib.php and file/importziplib.php.
"""

from __future__ import annotations

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from gpulearn.classroom.intake.layouts import Upload
from gpulearn.classroom.lms.export import Export
from gpulearn.classroom.lms.moodle_worksheet import Worksheet
from gpulearn.classroom.scores.identity import digest
from gpulearn.classroom.sheets import Record, Sheet, format_decimal, heading, parse_number
from gpulearn.findings import UsageError

FEEDBACK_FILE = "gpulearn-feedback.html"  # an upload replaces a feedback file of the same name
_NO = ("no", "nein", "non", "não", "nee", "nie", "ne", "nej", "nei", "ei", "нет")
_SIGNED = re.compile(r"(.*)\(gpulearn ([0-9a-f]{6})\)\s*", re.DOTALL)


@dataclass(frozen=True)
class MoodleExport(Export):
    """A grading worksheet."""

    platform = "moodle"
    instructions = (
        "Moodle skips a row that changed after the worksheet was downloaded. If its confirmation "
        'page lacks a change, download the worksheet and run this again, or tick "Allow updating '
        'records that have been modified more recently in Moodle".'
    )
    columns: Worksheet

    def maximum(self, record: Record) -> float:
        return parse_number(record[self.columns.maximum], self.sheet.decimal_mark) or 0

    def obstacle(self, record: Record, grade: float) -> str:
        if record[self.columns.can_change].casefold() in _NO:
            return "the grade is locked or overridden in Moodle's gradebook"
        if grade > self.maximum(record):
            maximum = format_decimal(self.maximum(record))
            return f"Moodle skips a grade above its maximum of {maximum}: lower it in grades.csv"
        return ""

    def required_columns(self) -> list[int]:
        columns = self.columns
        wanted = columns.identifier, columns.name, self.grade, columns.graded, columns.comments
        return [column for column in wanted if column is not None]

    def dates(self, record: Record, corrected_at: str) -> dict[int, str]:
        # Moodle skips a row whose stored grade or comment is newer than "Last modified (grade)".
        # It reads only English dates there, and writes none for a comment without a grade.
        if (column := self.columns.graded) is None:
            return {}
        if corrected_at:
            return {column: corrected_at}
        if record[column] in ("", "-"):
            is_readable = not record[self.columns.comments]
        else:
            is_readable = self.sheet.headers[column] == "last modified (grade)"
        downloaded = datetime.fromtimestamp(self.sheet.path.stat().st_mtime, UTC)
        return {} if is_readable else {column: downloaded.isoformat(timespec="seconds")}


def open_export(sheet: Sheet, columns: Worksheet, wanted: str | None) -> MoodleExport:
    """Return the worksheet, if it can be filled in. `wanted` is the column that was asked for."""
    if columns.grade is None or columns.maximum is None:
        raise UsageError(
            f"{sheet.path} has no maximum grade, so the assignment may be graded on a scale. "
            "Set its grade type to Point in Moodle, and download the worksheet again."
        )
    if wanted and heading(wanted) != sheet.headers[columns.grade]:
        grade = sheet.header[columns.grade]
        raise UsageError(f"The grades of {sheet.path} go in {grade!r}, and not in {wanted!r}.")
    return MoodleExport(sheet, columns.grade, columns)


def comment_html(lines: Sequence[str]) -> str:
    """Return a feedback comment. It ends in a checksum, by which `is_replaceable` knows it."""
    body = "<br>".join(html.escape(part) for line in lines for part in line.splitlines())
    return f"<p>{body}</p><p>(gpulearn {comment_digest(body)})</p>"


def comment_digest(comment: str) -> str:
    """Return a digest of a comment's words, which is the same after an editor changes its tags."""
    return digest("".join(_visible_text(comment).split()), 6)


def is_replaceable(comment: str) -> bool:
    """Return whether a comment is empty, or is one of gpulearn's that nobody has edited."""
    if re.search(r"<(?!/?(?:p|br|div|span)\b)\w", comment, re.IGNORECASE):  # a picture or a link
        return False
    text = _visible_text(comment)
    signed = _SIGNED.fullmatch(text)
    return not text.strip() or bool(signed and comment_digest(html.escape(signed[1])) == signed[2])


def _visible_text(comment: str) -> str:
    return html.unescape(re.sub(r"<[^<>]*>", "", comment))


def feedback_name(uploads: Sequence[Upload]) -> str | None:
    """Return the path in the zip that gives a feedback file to these uploads' student or group."""
    for upload in uploads:
        if upload.platform_id:  # Moodle takes none back for its default group
            folder = re.match(r".*?_assignsubmission_[a-z]+", upload.listed_as, re.DOTALL)
            return folder and f"{folder[0]}/{FEEDBACK_FILE}"
    return None
