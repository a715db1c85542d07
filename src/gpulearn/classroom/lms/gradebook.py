"""Decides which cells of a Canvas or Moodle export an upload changes, and which it must not.

The platform may hold a grade that someone entered or corrected there. To tell such a grade from
one of gpulearn's, the grading folder remembers each grade that it has offered for upload.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from gpulearn.classroom import pages
from gpulearn.classroom.intake.roster import Enrollment, Roster
from gpulearn.classroom.lms import canvas, moodle
from gpulearn.classroom.lms.export import Export
from gpulearn.classroom.lms.moodle_worksheet import worksheet_of
from gpulearn.classroom.records import GradeRow
from gpulearn.classroom.sheets import Record, parse_number
from gpulearn.findings import UsageError

MAX_MISSING_IN_ANY_CLASS = 3
_OVERWRITE = "; to send it, add --overwrite STUDENT"


@dataclass(frozen=True)
class Offer:
    """A grade that the platform held, or that an upload file gave it. `comment` is a digest."""

    grade: str
    comment: str = ""
    time: str = ""
    is_ours: bool = False


# By platform id: what an export last showed, and then what has been offered since.
History = dict[str, list[Offer]]


@dataclass(frozen=True)
class Cell:
    """A cell that the upload changes from `old` to `new`, or would if it were not held back."""

    student: str
    column: str
    old: str
    new: str
    note: str = ""


@dataclass
class Plan:
    """What an upload does. `cells` has the new text, by a record's line and then by column."""

    changes: list[Cell] = field(default_factory=list)
    held: list[Cell] = field(default_factory=list)
    cells: dict[int, dict[int, str]] = field(default_factory=dict)
    history: History = field(default_factory=dict)
    may_be_stale: bool = False  # the export does not show an earlier upload file's grades
    withheld: set[str] = field(default_factory=set)  # students whose score the platform won't show


@dataclass(frozen=True)
class _Entry:
    """A student's row in the export. `offers` starts at the one that the export shows, if any."""

    enrollment: Enrollment
    record: Record
    row: GradeRow
    old: str
    new: str
    offers: list[Offer]
    is_forced: bool
    hold: str = ""

    @property
    def needs_grade(self) -> bool:
        """Whether the platform has another grade, or may have, from an upload since the export."""
        possible = {self.old, *(offer.grade for offer in self.offers)}
        return bool(self.new) and possible != {self.new}


def open_export(
    roster: Roster, title: str, column: str | None = None, *, canvas_may_deduct: bool = True
) -> Export | None:
    """Return the export to fill in, or None for a plain roster. Refuse one that cannot be."""
    if roster.platform == "plain":
        if column:
            raise UsageError(
                f"{roster.sheet.path} is neither a Canvas gradebook nor a Moodle grading "
                f"worksheet, so it has no column {column!r} to fill in."
            )
        return None
    if worksheet := worksheet_of(roster.sheet):
        return moodle.open_export(roster.sheet, worksheet, column)
    return canvas.open_export(roster.sheet, column or title, may_deduct=canvas_may_deduct)


def plan_upload(
    export: Export,
    roster: Roster,
    rows: Sequence[GradeRow],
    history: History,
    overwrite: Collection[str] = (),
) -> Plan:
    """Return the upload's changes. `overwrite` has the students whose grades it may replace."""
    by_key = {row.student.key: row for row in rows}
    records = {record.line: record for record in export.sheet.rows}
    is_partial = _looks_partial([by_key[student.key] for student in roster.students])
    entries = []
    for enrollment in roster.enrollments:
        record, row = records[enrollment.lines[0]], by_key[enrollment.student.key]
        earlier = history.get(enrollment.platform_id, [])
        old = export.stored_grade(record)
        new = "" if row.score is None else export.scaled(record, row.score, row.max_score)
        offers = _since_export(earlier, old, _stored_comment(export, record))
        entry = _Entry(enrollment, record, row, old, new, offers, row.student.key in overwrite)
        hold = _reason_to_hold(export, entry, earlier, is_partial)
        if not hold and entry.needs_grade:
            hold = export.alteration(row)
        entries.append(replace(entry, hold=hold))
    if export.grades_whole_groups:
        entries = _with_unknown_groups(_with_whole_groups(entries))
    plan = Plan(history=dict(history))
    for entry in entries:
        if entry.hold or not entry.new:
            _hold(plan, export, entry)
        else:
            _send(plan, export, entry)
    return plan


def _looks_partial(rows: Sequence[GradeRow]) -> bool:
    """Return whether most students are missing, or only late work is here."""
    present = [row for row in rows if row.upload_names]
    missing = sum(row.status == "missing" for row in rows)
    is_all_late = bool(present) and all(row.is_marked_late or row.lateness.days for row in present)
    return is_all_late or missing > max(MAX_MISSING_IN_ANY_CLASS, len(rows) / 2)


def _stored_comment(export: Export, record: Record) -> str:
    if isinstance(export, moodle.MoodleExport):
        return moodle.comment_digest(record[export.columns.comments])
    return ""


def _since_export(history: list[Offer], grade: str, comment: str) -> list[Offer]:
    """Return the history from the offer that the export shows, or [] if it shows none of them."""
    same_grade = [index for index, offer in enumerate(history) if offer.grade == grade]
    same_comment = [index for index in same_grade if history[index].comment == comment]
    return history[(same_comment or same_grade)[0] :] if same_grade else []


def _reason_to_hold(export: Export, entry: _Entry, history: list[Offer], is_partial: bool) -> str:
    """Return why the student's grade stays out of the upload, or else ""."""
    row = entry.row
    if not entry.new:
        offered = [offer.grade for offer in entry.offers[1:]]
        return f"no score yet, but an earlier upload file had {offered[-1]}" if offered else ""
    if not entry.needs_grade:
        return ""
    if obstacle := export.obstacle(entry.record, float(entry.new)):
        return obstacle
    if row.status in ("missing", "refused"):
        if {entry.old, *(offer.grade for offer in entry.offers)} - {"", "0"}:
            return f"{row.status} here, and that never replaces a grade"
        if row.status == "missing" and is_partial and not entry.is_forced:
            return f"missing, but this looks like only part of the submissions{_OVERWRITE}"
    if entry.is_forced:
        return ""
    if history and not entry.offers:
        if row.is_overridden and entry.new != history[-1].grade:
            return ""
        if row.is_marked_late and export.platform == "canvas":
            return f"changed since gpulearn's upload file, perhaps by a late policy{_OVERWRITE}"
        return f"changed since gpulearn's upload file, or this is an older export{_OVERWRITE}"
    is_ours = bool(entry.offers) and (entry.offers[0].is_ours or history[-1].grade == entry.new)
    old = parse_number(entry.old, ".")
    if entry.old and not (is_ours or row.is_overridden) and (old is None or old > float(entry.new)):
        return f"would lower a grade that did not come from this folder{_OVERWRITE}"
    return ""


def _with_whole_groups(entries: list[_Entry]) -> list[_Entry]:
    """Hold back each group whose members should not all get one grade.

    Canvas gives a member's imported grade to the whole group, except to those who are excused.
    """
    outcomes = defaultdict[str, set[str]](set)
    for entry in entries:
        if entry.row.group and entry.old.upper() != "EX":
            outcomes[entry.row.group].add("" if entry.hold else entry.new)
    reason = "Canvas would give this to the whole group, whose grades differ: enter it there"
    return [
        replace(entry, hold=reason)
        if len(outcomes[entry.row.group]) > 1 and entry.needs_grade and not entry.hold
        else entry
        for entry in entries
    ]


def _with_unknown_groups(entries: list[_Entry]) -> list[_Entry]:
    """Hold back each grade that Canvas might spread over another in a group that is not known.

    Any student without a submission of their own may be in the group of a file that is named like
    a group's. So that file's grade is sent only if none of them has, or is to get, another.
    """
    if not any(entry.row.may_be_group and not entry.row.group for entry in entries):
        return entries
    members = [
        entry
        for entry in entries
        if not (entry.row.group or entry.row.upload_names or entry.old.upper() in ("EX", "N/A"))
    ]
    at_risk = {grade for entry in members for grade in (entry.old, entry.new)} - {""}
    possible_members = {entry.row.student.key for entry in members}
    reason = (
        "Canvas would give this to a whole group, and may replace another member's grade: give the "
        "groups with --groups, or if this is not group work, add --overwrite STUDENT"
    )

    def is_unsafe(entry: _Entry) -> bool:
        if entry.hold or entry.is_forced or entry.row.group or not entry.needs_grade:
            return False
        if entry.row.may_be_group:
            return bool(at_risk - {entry.new})
        return entry.row.student.key in possible_members

    return [replace(entry, hold=reason) if is_unsafe(entry) else entry for entry in entries]


def _hold(plan: Plan, export: Export, entry: _Entry) -> None:
    key = entry.row.student.key
    plan.withheld.add(key)
    if entry.hold:
        column, old = export.sheet.header[export.grade], entry.record[export.grade]
        plan.held.append(Cell(key, column, old, entry.new, entry.hold))


def _new_comment(plan: Plan, export: Export, entry: _Entry) -> dict[int, str]:
    """Return Moodle's comment by its column, if it changes. One that must stay is held back."""
    if not isinstance(export, moodle.MoodleExport) or (column := export.columns.comments) is None:
        return {}
    old, new = entry.record[column], moodle.comment_html(pages.feedback_summary(entry.row))
    if not moodle.is_replaceable(old):
        note = "someone wrote or edited this comment"
        plan.held.append(Cell(entry.row.student.key, export.sheet.header[column], old, new, note))
        return {}
    possible = {moodle.comment_digest(old), *(offer.comment for offer in entry.offers[1:])}
    is_current = possible == {moodle.comment_digest(new)}
    return {} if is_current or export.obstacle(entry.record, 0) else {column: new}


def _send(plan: Plan, export: Export, entry: _Entry) -> None:
    record, key, header = entry.record, entry.row.student.key, export.sheet.header
    offers = entry.offers or [Offer(entry.old, _stored_comment(export, record))]
    cells, notes = {}, defaultdict[int, list[str]](list)
    if entry.needs_grade:
        cells[export.grade] = entry.new
        if entry.old and not offers[0].is_ours:
            notes[export.grade].append("replaces a grade that did not come from this folder")
    else:
        offers = [replace(offers[0], is_ours=True), *offers[1:]]
    comment = _stored_comment(export, record)
    for column, text in _new_comment(plan, export, entry).items():
        cells[column], comment = text, moodle.comment_digest(text)
    if cells:
        plan.may_be_stale |= len(offers) > 1
        if (offers[-1].grade, offers[-1].comment) != (entry.new, comment):
            now = datetime.now(UTC).isoformat(timespec="seconds")
            offers = [*offers, Offer(entry.new, comment, now, is_ours=True)]
        is_correction = len(offers) > 2  # of an upload that this export may predate
        if is_correction:
            notes[next(iter(cells))].append(
                f"corrects an earlier upload file, which had {offers[-2].grade}, and replaces any "
                f"change made in {export.platform.title()} since this export"
            )
        for column, date in export.dates(record, offers[-1].time if is_correction else "").items():
            cells[column], notes[column] = date, ["so that the row is not skipped as out of date"]
        plan.cells |= dict.fromkeys(entry.enrollment.lines, cells)
    for column, new in cells.items():
        note = "; ".join(notes[column])
        plan.changes.append(Cell(key, header[column], record[column], new, note))
    plan.history[entry.enrollment.platform_id] = offers
