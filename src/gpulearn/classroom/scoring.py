"""The points that a verdict earns, and what lateness takes from them."""

from __future__ import annotations

import functools
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from gpulearn.classroom.assignment import Assignment, Task
from gpulearn.classroom.deadlines import MOST_DAYS, Deadline, Policy, spoken
from gpulearn.classroom.records import Lateness, Student, Work
from gpulearn.findings import UNSAFE_KINDS, UsageError
from gpulearn.grading.answers import own_code
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.verdict import Verdict
from gpulearn.storage import cached

Value = TypeVar("Value")


def _achieved(verdict: Verdict) -> set[str]:
    """Code that does nothing is safe and cheap too, so both only count beside right numbers."""
    if verdict.right is not True:
        return set()
    errors = {finding.kind for finding in verdict.findings if finding.severity == "error"}
    is_cheap = verdict.within_budget and errors <= UNSAFE_KINDS  # a lesson may forbid a slow habit
    reached = {"right": True, "safe": verdict.safe, "within_budget": is_cheap}
    return {name for name, is_reached in reached.items() if is_reached}


@functools.cache
def _given(folder: ExerciseFolder) -> set[str]:
    """What the starting code achieves. Where it is to be mended or sped up, that is a lot."""
    if "raise NotImplementedError" in folder.code("stub"):
        return set()
    from gpulearn.grading.grader import grade, installation_digest

    def measure() -> str:
        verdict = grade(folder, own_code(folder, "stub"))
        if verdict.status == "grader-error":
            raise UsageError(f"The starting code of {folder.id} cannot be graded. {verdict.note}")
        return json.dumps(sorted(_achieved(verdict)))

    files = [path.read_bytes() for path in sorted(folder.path.glob("*.py"))]
    return set(json.loads(cached("given", (folder.id, files, installation_digest()), measure)))


def points_for(task: Task, verdict: Verdict) -> float:
    if verdict.status == "grader-error":
        raise ValueError("a fault of the grader's has no score")
    if verdict.passed:
        return task.points
    achieved = _achieved(verdict) if verdict.status == "failed" else set()
    if task.credit is None or not achieved or achieved <= _given(task.folder):
        return 0
    return round(task.points * math.fsum(getattr(task.credit, name) for name in achieved), 6)


def _plain(name: str) -> tuple[str, ...]:
    """The same for "Last, First" and "first last"."""
    words = re.split(r"[\s,]+", unicodedata.normalize("NFKC", name).casefold())
    return tuple(sorted(filter(None, words)))


def _names(student: Student) -> set[tuple[str, ...]]:
    return {_plain(it) for it in (student.key, student.name, *student.aliases) if it.strip()}


def _entries(table: Mapping[str, Value], student: Student) -> list[Value]:
    names = _names(student)
    return [value for name, value in table.items() if _plain(name) in names]


def unknown_names(assignment: Assignment, students: Iterable[Student]) -> list[str]:
    """The names in [extensions] and [days_late] that match nobody, or several."""
    if not (deadline := assignment.deadline):
        return []
    everyone = list(map(_names, students))
    listed = dict.fromkeys([*deadline.extensions, *deadline.days_late])
    return [name for name in listed if sum(_plain(name) in it for it in everyone) != 1]


def _days_after(due: datetime, submitted: datetime, grace_minutes: int) -> int:
    """Days begun, by the clock on the wall, so that one may have 23 or 25 hours."""
    # Platforms show deadlines to the minute, so 23:59:30 is not later than 23:59.
    submitted = submitted.replace(second=0, microsecond=0)
    if submitted.astimezone(UTC) - due.astimezone(UTC) <= timedelta(minutes=grace_minutes):
        return 0
    return max(1, math.ceil((submitted.astimezone(due.tzinfo) - due) / timedelta(days=1)))


def _cost(factor: float) -> str:
    return "no penalty" if factor == 1 else f"{round(100 * (1 - factor), 4):g}% off"


def _late_by(days: int, policy: Policy, detail: str) -> Lateness:
    if not days:
        return Lateness()
    factor = policy.factor(days)
    return Lateness(days, factor, f"{days} day{'s' * (days > 1)} late ({detail}): {_cost(factor)}")


def _late_by_unknown(deadline: Deadline, is_extended: bool) -> Lateness:
    policy = deadline.policy
    best = 1 if is_extended or policy.grace_minutes else policy.factor(1)
    if best == policy.factor(MOST_DAYS + 1):
        return Lateness(0, best, f"marked late: {_cost(best)}")
    unknown = "whether it met the extension" if is_extended else "how late"
    return Lateness(0, None, f"marked late, with no time to tell {unknown}: add it to [days_late]")


def lateness(assignment: Assignment, work: Work) -> Lateness:
    if not (deadline := assignment.deadline):
        return Lateness(0, 1, "marked late: no penalty") if work.is_marked_late else Lateness()
    if stated := _entries(deadline.days_late, work.student):
        return _late_by(min(stated), deadline.policy, "as the instructor counts")
    extensions = _entries(deadline.extensions, work.student)
    if (submitted := work.submitted) is None:
        return _late_by_unknown(deadline, bool(extensions)) if work.is_marked_late else Lateness()
    due, zone = max([deadline.due, *extensions], key=datetime.timestamp), deadline.due.tzinfo
    submitted = submitted.astimezone(zone) if submitted.tzinfo else submitted.replace(tzinfo=zone)
    days = _days_after(due, submitted, deadline.policy.grace_minutes)
    return _late_by(days, deadline.policy, f"due {spoken(due)}, handed in {spoken(submitted)}")
