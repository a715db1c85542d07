"""Computes how late a submission is, and what that costs. What cannot be known is left open."""

from __future__ import annotations

import difflib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from typing import TYPE_CHECKING, TypeVar

from gpulearn.classroom.assignments.assignment import Assignment
from gpulearn.classroom.assignments.deadlines import MAX_DAYS, Deadline, LatePolicy, format_time
from gpulearn.classroom.records import Lateness, Student, Work
from gpulearn.classroom.scores.identity import name_key
from gpulearn.findings import UsageError
from gpulearn.text import format_list, plural

if TYPE_CHECKING:
    from gpulearn.classroom.intake.submissions import Submission

Value = TypeVar("Value")
_MIN_SIMILARITY = 0.6
_LAST_ZONE = timezone(timedelta(hours=-12))  # a time in an unknown zone has passed once it has here
_UNTIMED = (
    "[late] needs a time of submission, and there is none: give the roster a `submitted` column, "
    "or list all late students in [days_late]"
)


def check_names(assignment: Assignment, submissions: Sequence[Submission]) -> None:
    """Refuse a name in [extensions] or [days_late] that matches two students or groups."""
    if not (deadline := assignment.deadline):
        return
    enrolled = [entry for entry in submissions if entry.enrollment] or submissions
    for table, names in (("extensions", deadline.extensions), ("days_late", deadline.days_late)):
        for name in names:
            key = name_key(name)
            students = [entry for entry in enrolled if key in _names(entry.student)]
            groups = {entry.group for entry in enrolled if key == name_key(entry.group)}
            meant = [entry.student.key for entry in students if entry.group not in groups]
            if len(meant := meant + sorted(groups)) > 1:
                raise UsageError(
                    f"{name!r}, in [{table}], matches {' and '.join(meant)}. Name the student by "
                    "an id, login or address that is only theirs."
                )


def with_unmatched_names(
    assignment: Assignment, works: Sequence[Work]
) -> tuple[Assignment, list[str]]:
    """Return the assignment with its names that match nobody recorded, and a warning for each."""
    if not (deadline := assignment.deadline):
        return assignment, []
    holders = defaultdict[str, set[str]](set)
    for work in works:
        for words in _names_of(work):
            holders[" ".join(words)].add(work.student.key)
    unmatched, warnings = {}, []
    for table, names in (("extensions", deadline.extensions), ("days_late", deadline.days_late)):
        for name in names:
            if (spelling := " ".join(name_key(name))) in holders:
                continue
            unmatched[name] = frozenset(
                key for near in _nearest(spelling, holders) for key in holders[near]
            )
            nearest = format_list(sorted(unmatched[name]))
            advice = f" The nearest: {nearest}." if nearest else ""
            warnings.append(f"{name}, in [{table}], matches no student or group.{advice}")
    return replace(assignment, deadline=replace(deadline, unmatched=unmatched)), warnings


def _nearest(spelling: str, known: Iterable[str]) -> list[str]:
    """Return the known spellings that are most like this one, unless none is like it."""
    ratios = {other: difflib.SequenceMatcher(None, spelling, other).ratio() for other in known}
    best = max([_MIN_SIMILARITY, *ratios.values()])
    return [other for other, ratio in ratios.items() if ratio == best]


def running_extension(assignment: Assignment, work: Work, now: datetime) -> datetime | None:
    """Return the end of the student's extension, if they have one that has not ended."""
    if not (deadline := assignment.deadline):
        if work.due and work.due.replace(tzinfo=work.due.tzinfo or _LAST_ZONE) > now:
            return work.due
        return None
    own = [_in_zone(work.due, deadline)] if work.due else []
    end = max([deadline.due, *own, *_entries(deadline.extensions, work)], key=datetime.timestamp)
    return end if end.timestamp() > max(now.timestamp(), deadline.due.timestamp()) else None


def lateness(assignment: Assignment, work: Work) -> Lateness:
    """Return the days by which the work is late, and the factor for its score."""
    if not (deadline := assignment.deadline):
        return Lateness(0, 1, "marked late: no penalty") if work.is_marked_late else Lateness()
    late = _lateness(deadline, work)
    for name in deadline.unmatched if late.factor is not None else ():
        if _could_change(deadline, name, work, late):
            return Lateness(
                0,
                None,
                f"{name!r}, in the assignment, matches nobody and may mean this student: correct "
                "or delete that line",
            )
    return late


def _could_change(deadline: Deadline, name: str, work: Work, late: Lateness) -> bool:
    """Return whether an entry that matches nobody would change this score, if it was meant for it.

    A nickname or a wrong id resembles nothing, so any penalty is affected. A score without one is
    affected only if the name is similar: one dropped student must not hold up a whole class.
    """
    table = deadline.days_late if name in deadline.days_late else deadline.extensions
    if _entries(table, work):  # the student has an entry of their own
        return False
    if late.factor == 1 and work.student.key not in deadline.unmatched[name]:
        return False
    meant = replace(work, student=replace(work.student, aliases=(*work.student.aliases, name)))
    return _lateness(deadline, meant).factor != late.factor


def _lateness(deadline: Deadline, work: Work) -> Lateness:
    policy = deadline.policy
    stated = _entries(deadline.days_late, work) if work.days_late is None else [work.days_late]
    if stated:
        return _late_by(min(stated), policy, "as the instructor counts")
    extensions = _entries(deadline.extensions, work)
    if work.submitted is None:
        return _without_time(deadline, work, is_extended=bool(extensions or work.due))
    submitted = _in_zone(work.submitted, deadline)
    own = _in_zone(work.due or deadline.due, deadline)
    due = max([deadline.due, own, *extensions], key=datetime.timestamp)
    days = _days_after(due, submitted, policy.grace_minutes)
    if work.time_problem and policy.factor(days) < 1:
        return _unknown(work.time_problem)
    by_own_date = _days_after(own, submitted, policy.grace_minutes)
    if not extensions and policy.factor(by_own_date) < policy.factor(days):
        return _unknown(f"the roster's due date, {format_time(own)}, is before the assignment's")
    return _late_by(days, policy, f"due {format_time(due)}, submitted {format_time(submitted)}")


def _in_zone(time: datetime, deadline: Deadline) -> datetime:
    zone = deadline.due.tzinfo
    return time.astimezone(zone) if time.tzinfo else time.replace(tzinfo=zone)


def _names(student: Student) -> set[tuple[str, ...]]:
    return set(map(name_key, (student.key, student.name, *student.aliases))) - {()}


def _names_of(work: Work) -> set[tuple[str, ...]]:
    return _names(work.student) | ({name_key(work.group)} - {()})


def _entries(table: Mapping[str, Value], work: Work) -> list[Value]:
    names = _names_of(work)
    return [value for name, value in table.items() if name_key(name) in names]


def _days_after(due: datetime, submitted: datetime, grace_minutes: int) -> int:
    """Return the days begun since `due`, in local time, so that one may have 23 or 25 hours."""
    # Platforms show deadlines to the minute, so 23:59:30 is not later than 23:59.
    submitted = submitted.replace(second=0, microsecond=0)
    if submitted.astimezone(UTC) - due.astimezone(UTC) <= timedelta(minutes=grace_minutes):
        return 0
    return max(1, math.ceil((submitted.astimezone(due.tzinfo) - due) / timedelta(days=1)))


def _cost(factor: float) -> str:
    return "no penalty" if factor == 1 else f"{round(100 * (1 - factor), 4):g}% off"


def _late_by(days: int, policy: LatePolicy, detail: str) -> Lateness:
    if not days:
        return Lateness()
    factor = policy.factor(days)
    return Lateness(days, factor, f"{plural(days, 'day')} late ({detail}): {_cost(factor)}")


def _unknown(cause: str) -> Lateness:
    return Lateness(0, None, f"{cause}: fill in days_late in grades.csv")


def _without_time(deadline: Deadline, work: Work, *, is_extended: bool) -> Lateness:
    """Return the lateness if every possible time would give the same factor."""
    policy = deadline.policy
    worst = policy.factor(MAX_DAYS + 1)
    if work.is_marked_late:
        best = 1 if is_extended or policy.grace_minutes else policy.factor(1)
        if best == worst:
            return Lateness(0, best, f"marked late: {_cost(best)}")
        question = "whether it met the extension" if is_extended else "how late"
        return _unknown(f"marked late, with no time to tell {question}")
    if worst < 1 and work.time_problem:
        return _unknown(work.time_problem)
    if worst < 1 and work.is_untimed and not deadline.lists_late_work:
        return Lateness(0, None, _UNTIMED)
    return Lateness()
