"""Reads who is in the class: from a plain list, Canvas's gradebook or Moodle's worksheet."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from gpulearn.classroom.intake.dates import read_times
from gpulearn.classroom.intake.matching import Directory, is_garbled
from gpulearn.classroom.lms.moodle_worksheet import (
    Worksheet,
    extension_in,
    modified_columns,
    unfinished,
    worksheet_of,
)
from gpulearn.classroom.records import Student
from gpulearn.classroom.sheets import Record, Sheet, as_typed, read_sheet
from gpulearn.findings import UsageError

Platform = Literal["plain", "canvas", "moodle"]

_NAMES = ("name", "full name", "student name", "student")
_FIRST_NAMES = ("first name", "given name", "forename")
_LAST_NAMES = ("last name", "surname", "family name")
_NUMBERS = ("canvas user id", "id", "student id", "student number", "id number", "sid", "user id")
_LOGINS = ("login", "login id", "sis login id", "username", "netid", "email", "email address")
_IDS = (*_NUMBERS, "sis user id", *_LOGINS, "anonymous id")
_GROUPS = ("group name", "team name", "team", "project group", "group", "groups")
_DUE_DATES = ("extension", "extended until", "due date", "due", "deadline")
_TIME = re.compile(
    r"submi(t|ss)|time ?stamp|(turned|handed) in|received|uploaded|completion time|last modified"
    r"|abgabe|zeitstempel|horodat|marca temporal"
)
_NOT_A_TIME = re.compile(r"\b(id|count|number|files?|url|link|status|type|by|due|deadline|grade)\b")
_BLANKS = {"", "-", "–", "—", "?", "n/a", "#n/a", "na", "nan", "null", "none", "tbd", "unassigned"}
_BLANKS |= {"no group", "no team", "individual", "solo", "alone", "no", "yes", "true", "false"}
_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+")


@dataclass(frozen=True)
class Enrollment:
    """What the roster says of a student. `platform_id` is the number in their files' names.

    `time_problem` says why `submitted` or `due` is uncertain. The instructor must resolve a
    `review_reason`.
    """

    student: Student
    lines: tuple[int, ...]
    platform_id: str = ""
    group: str = ""
    submitted: datetime | None = None
    due: datetime | None = None
    time_problem: str = ""
    review_reason: str = ""
    has_submitted: bool = False  # there is a time of submission, even if it cannot be read
    has_unread_due: bool = False  # there is an extension or due date, and it cannot be read


@dataclass(frozen=True)
class Roster:
    """The class. The `ungrouped` have no group, but the files suggest that they may be in one."""

    platform: Platform
    sheet: Sheet
    enrollments: tuple[Enrollment, ...]
    has_times: bool = False
    groups_file: Path | None = None
    ungrouped: tuple[Student, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def students(self) -> tuple[Student, ...]:
        """Everyone in the class, in the roster's order."""
        return tuple(enrollment.student for enrollment in self.enrollments)


@dataclass(frozen=True)
class _Listed:
    """One row, with its times as they are written."""

    row: Record
    name: str
    aliases: tuple[str, ...]
    platform_id: str = ""
    group: str = ""
    times: tuple[str, ...] = ()
    due: str = ""
    review_reason: str = ""


def read_roster(path: Path, *, encoding: str | None = None, groups: Path | None = None) -> Roster:
    """Return the class that a table lists. `groups` is another table, with each student's group."""
    wanted = "a column for `name`, `student`, `first name` and `last name`, `id` or `email`"
    sheet = read_sheet(path, _likeness, wanted, encoding)
    platform: Platform
    if worksheet := worksheet_of(sheet):
        platform, listed = "moodle", list(_from_moodle(sheet, worksheet))
    elif _is_canvas(sheet):
        platform, listed = "canvas", list(_from_canvas(sheet))
    else:
        platform, listed = "plain", _from_plain(sheet)
    if not listed:
        raise UsageError(f"{path} lists no students.")
    _check_encoding(sheet, listed)
    has_times = any(entry.times for entry in listed)
    enrollments = tuple(_enrollments(sheet, listed))
    ungrouped = _below_group_names(enrollments) if platform == "plain" else ()
    roster = Roster(platform, sheet, enrollments, has_times, None, ungrouped, tuple(sheet.warnings))
    return _with_groups(roster, read_roster(groups, encoding=encoding)) if groups else roster


def _below_group_names(enrollments: Sequence[Enrollment]) -> tuple[Student, ...]:
    """Return the students with a blank group, if each group may be named only in its first row.

    That is how merged cells are saved in CSV.
    """
    sizes = Counter(entry.group for entry in enrollments if entry.group)
    if set(sizes.values()) != {1}:
        return ()
    from_first_group = itertools.dropwhile(lambda entry: not entry.group, enrollments)
    return tuple(entry.student for entry in from_first_group if not entry.group)


def points_possible(sheet: Sheet) -> Record | None:
    """Return Canvas's row of maximum points."""
    return next((row for row in sheet.rows if "points possible" in map(str.lower, row.cells)), None)


def _columns(headers: Sequence[str], names: Sequence[str]) -> list[int]:
    bare = [re.sub(r"\W", "", header) for header in headers]
    wanted = (name.replace(" ", "") for name in names)
    return [bare.index(name) for name in wanted if name in bare]


def _column(headers: Sequence[str], names: Sequence[str]) -> int | None:
    return next(iter(_columns(headers, names)), None)


def _likeness(headers: list[str]) -> int:
    known = _columns(headers, _NAMES + _FIRST_NAMES + _LAST_NAMES + _IDS)
    return len(known) + (2 if modified_columns(headers) and len(headers) > 5 else 0)


def _is_canvas(sheet: Sheet) -> bool:
    headers = set(sheet.headers)
    has_assignment = any(re.search(r" \(\d+\)$", header) for header in headers)
    is_gradebook = has_assignment or "sis login id" in headers or points_possible(sheet)
    return bool({"id", "section"} <= headers and is_gradebook)


def _filled(cell: str) -> str:
    return "" if cell.lower() in _BLANKS else " ".join(as_typed(cell).split())


def _people(sheet: Sheet, rows: Sequence[Record]) -> Iterator[_Listed]:
    """Yield the name and ids in each row."""
    headers = sheet.headers
    halves = _columns(headers, _FIRST_NAMES)[:1] + _columns(headers, _LAST_NAMES)[:1]
    whole = _columns(headers, _NAMES)
    names = halves if len(halves) == 2 or not whole else whole[:1]
    if len(halves) == 1 and whole:  # "Name" beside "Surname", or beside "First name"
        names = sorted(whole[:1] + halves)
    ids = _columns(headers, _IDS) + [column for column in whole if column not in names]
    for row in rows:
        if not re.search(r"\w", "".join(row.cells)):  # a rule, or a code fence
            continue
        filled = (as_typed(row[column]) for column in ids if row[column].strip("-–—"))
        aliases = tuple(dict.fromkeys(map(_whole, filled)))
        name = " ".join(" ".join(as_typed(row[column]) for column in names).split())
        if not (name or aliases):
            raise UsageError(f"{sheet.path}, line {row.line}: there is neither a name nor an id.")
        if aliases or name.lower().rstrip(":") not in ("total", "average", "mean"):
            yield _Listed(row, name, aliases)


def _whole(text: str) -> str:
    """Return an id as it was before a spreadsheet formatted it as a quantity."""
    match = re.fullmatch(r"(\d+|[1-9]\d{0,2}(?:[,. ]\d{3})+)(?:[.,]00?)?", text)
    return re.sub(r"\D", "", match[1]) if match else text


def _from_plain(sheet: Sheet) -> list[_Listed]:
    group, times = _column(sheet.headers, _GROUPS), _time_columns(sheet)
    dues = _columns(sheet.headers, _DUE_DATES)
    spellings: dict[str, str] = {}
    listed = []
    for entry in _people(sheet, sheet.rows):
        row, name = entry.row, _whole(_filled(entry.row[group]))
        texts = (" ".join(_filled(row[column]) for column in parts).strip() for parts in times)
        due = next(filter(None, (_filled(row[column]) for column in dues)), "")
        name = spellings.setdefault(_group_key(name), name)
        listed.append(replace(entry, group=name, times=tuple(texts), due=due))
    return listed


def _group_key(name: str) -> str:
    """Return the same for `Team 1`, `team-1` and `Team1`, but not for `1.1` and `11`."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"(?<!\d)[\s_.-]+|[\s_.-]+(?!\d)", "", folded) or folded


def _time_columns(sheet: Sheet) -> list[list[int]]:
    """Return the columns of each time of submission. A date and its time of day may be apart."""
    named = [
        column
        for column, header in enumerate(sheet.headers)
        if _TIME.search(header) and not _NOT_A_TIME.search(header)
    ]
    for columns in (named, _columns(sheet.headers, ("date time", "date and time", "date", "time"))):
        filled = [column for column in columns if any(_filled(row[column]) for row in sheet.rows)]
        clocks = [
            column
            for column in filled
            if all(
                re.fullmatch(r"[\d:]*\s*([ap]m)?", _filled(row[column]).lower())
                for row in sheet.rows
            )
        ]
        if dates := [column for column in filled if column not in clocks]:
            clock = [column for column in clocks if any(":" in row[column] for row in sheet.rows)]
            return [[column, *clock[:1]] for column in dates]
    return [[column] for column in named]


def _from_canvas(sheet: Sheet) -> Iterator[_Listed]:
    column, login = sheet.headers.index("id"), _column(sheet.headers, ["sis login id"])
    group = _column(sheet.headers, _GROUPS)  # Canvas writes none, but the instructor may add one
    for entry in _people(sheet, [row for row in sheet.rows if row[column]]):
        if not (user := _whole(entry.row[column])).isdecimal():
            raise UsageError(
                f"{sheet.path}, line {entry.row.line}: {user!r} is not a Canvas ID. A spreadsheet "
                "may have rounded it. Export the gradebook again."
            )
        is_test = sorted(re.findall(r"\w+", entry.name.lower())) == ["student", "test"]
        if not (is_test and re.fullmatch("[0-9a-f]{32,}|", entry.row[login])):
            yield replace(entry, platform_id=user, group=_filled(entry.row[group]))


def _from_moodle(sheet: Sheet, worksheet: Worksheet) -> Iterator[_Listed]:
    known = set(_columns(sheet.headers, _IDS)) - {worksheet.identifier}
    rows = [row for row in sheet.rows if any(row.cells[1:])]
    statuses = [row[worksheet.status] for row in rows]
    has_time = [worksheet.submitted is None or _filled(row[worksheet.submitted]) for row in rows]
    drafts = unfinished([status for status, time in zip(statuses, has_time, strict=True) if time])
    for row, status in zip(rows, statuses, strict=True):
        identifier = row[worksheet.identifier]
        participant = re.sub(r"\D", "", identifier)
        ids = [
            cell
            for column, cell in enumerate(row.cells)
            if cell and (column in known or _ADDRESS.fullmatch(cell[:200]))
        ]
        yield _Listed(
            row,
            " ".join(as_typed(row[worksheet.name]).split()) or identifier,
            (participant, identifier, *ids),
            participant,
            as_typed(row[worksheet.group]),
            () if worksheet.submitted is None else (_filled(row[worksheet.submitted]),),
            extension_in(status) or _filled(row[worksheet.due]),  # as Moodle ranks them
            f"Moodle's status is {drafts[status]!r}, so this may not be the final work."
            if status in drafts
            else "",
        )


def _check_encoding(sheet: Sheet, listed: Sequence[_Listed]) -> None:
    for entry in listed if sheet.is_encoding_assumed else ():
        if is_garbled(entry.name):
            raise UsageError(
                f"{sheet.path}, line {entry.row.line}: the file is not UTF-8, and in Windows-1252 "
                f"this name reads {entry.name!r}. Save the file as CSV in UTF-8, or name its "
                "encoding: for example --encoding windows-1250, or windows-1252 if that is right."
            )


def _enrollments(sheet: Sheet, listed: Sequence[_Listed]) -> Iterator[Enrollment]:
    people: dict[object, list[_Listed]] = {}
    for entry in listed:  # a student in two sections, or who submitted twice, has two rows
        rows = people.setdefault(
            entry.aliases[0].casefold() if entry.aliases else entry.row.line, []
        )
        for other in rows:
            where = f"{sheet.path}: lines {other.row.line} and {entry.row.line}"
            if entry.name and other.name and entry.name != other.name:
                raise UsageError(f"{where} give two students the same id, {entry.aliases[0]!r}.")
            if entry.group and other.group and entry.group != other.group:
                raise UsageError(f"{where} put one student in two groups.")
        rows.append(entry)
    times = read_times(text for entry in listed for text in (*entry.times, entry.due))
    names = [max(entry.name for entry in rows) or rows[0].aliases[0] for rows in people.values()]
    namesakes, seen = Counter(map(str.casefold, names)), Counter[str]()
    for name, rows in zip(names, people.values(), strict=True):
        first, key = rows[0], name
        stable_id = first.platform_id or (first.aliases[0] if first.aliases else "")
        seen[name.casefold()] += 1
        if namesakes[name.casefold()] > 1:
            key += f" ({stable_id or seen[name.casefold()]})"
        yield Enrollment(
            Student(key, name, first.aliases, stable_id),
            tuple(entry.row.line for entry in rows),
            first.platform_id,
            max(entry.group for entry in rows),
            *_timing(rows, times),
            first.review_reason,
            any(re.search(r"\d", text) for entry in rows for text in entry.times),
            any(entry.due and entry.due not in times for entry in rows),
        )


def _timing(
    rows: Sequence[_Listed], times: Mapping[str, datetime]
) -> tuple[datetime | None, datetime | None, str]:
    """Return a student's latest time of submission, their own due date, and what is uncertain."""
    texts = {text for entry in rows for text in entry.times if text}
    due = next((entry.due for entry in rows if entry.due), "")
    if unread := sorted(texts - times.keys()):
        return None, times.get(due), f"the time of submission, {unread[0]!r}, is not certain"
    review_reason = ""
    if due and due not in times:
        review_reason = f"the extension or due date, {due!r}, is not certain"
    elif len(submitted := {times[text] for text in texts}) > 1:
        review_reason = f"the roster has {len(submitted)} times of submission"
    latest = max((times[text] for text in texts), key=datetime.timestamp, default=None)
    return latest, times.get(due), review_reason


def _with_groups(roster: Roster, listing: Roster) -> Roster:
    """Return the roster, with the groups that `listing` gives its students."""
    path, directory = listing.sheet.path, Directory(roster.students)
    if not any(enrollment.group for enrollment in listing.enrollments):
        raise UsageError(f"{path} names no groups. It needs a column `group` or `group_name`.")
    groups: dict[Student, str] = {}
    has_strangers = False
    for entry in listing.enrollments:
        where = f"{path}, line {entry.lines[0]}"
        students = directory.same_as(entry.student)
        if len(students) > 1:
            keys = " or ".join(student.key for student in students)
            raise UsageError(f"{where} may mean {keys}. Give the student's id.")
        if students and groups.setdefault(students[0], entry.group) != entry.group:
            raise UsageError(f"{where} puts {students[0].key} in a second group.")
        has_strangers |= bool(entry.group and not students)
    if not groups:
        raise UsageError(f"{path} lists nobody who is in {roster.sheet.path}.")
    unlisted = [student for student in roster.students if has_strangers and student not in groups]
    blank = [student for listed in listing.ungrouped for student in directory.same_as(listed)]
    return replace(
        roster,
        enrollments=tuple(
            replace(enrollment, group=groups.get(enrollment.student, ""))
            for enrollment in roster.enrollments
        ),
        groups_file=path,
        ungrouped=(*unlisted, *blank),
        warnings=(*roster.warnings, *listing.warnings),
    )
