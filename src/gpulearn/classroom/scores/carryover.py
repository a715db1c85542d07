"""Keeps earlier results when a run has only some of the submissions, such as the late ones."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from gpulearn.classroom.assignments.assignment import Assignment
from gpulearn.classroom.intake.roster import Roster
from gpulearn.classroom.records import Work
from gpulearn.classroom.scores.identity import match_students
from gpulearn.classroom.store import StudentResult


def carry_over(
    assignment: Assignment,
    results: Sequence[StudentResult],
    earlier: Sequence[StudentResult],
    forgotten: Collection[str],
    roster: Roster | None,
) -> tuple[list[StudentResult], list[str]]:
    """Return the results with earlier ones in place of absent work, and those students' keys.

    With a roster, nobody who has left it is brought back.
    """
    identities = [[result.identity for result in run] for run in (earlier, results)]
    moved = match_students(*identities, has_roster=bool(roster))
    by_key, carried = {result.work.student.key: result for result in results}, []
    for old in earlier:
        old_key = old.work.student.key
        key = moved.get(old_key, old_key)
        has_work = old.jobs or old.is_unrecorded or any(old.written.values())
        if key in forgotten or not has_work:
            continue
        if old_key in moved and _is_absent(by_key[key].work, old.work):
            now = by_key[key].work
            work = replace(old.work, student=now.student, due=now.due or old.work.due)
        elif old_key not in moved and not roster and key not in by_key:
            work = old.work
        else:
            continue
        by_key[key] = replace(old, work=work if old.is_unrecorded else _completed(assignment, work))
        carried.append(key)
    return list(by_key.values()), carried


def _is_absent(now: Work, before: Work) -> bool:
    """Return whether nothing was submitted this time, and the roster shows nothing newer."""
    is_newer = now.submitted and before.submitted and now.submitted != before.submitted
    return now.state == "missing" and not is_newer


def _completed(assignment: Assignment, work: Work) -> Work:
    """Return the work for review if the assignment has gained an exercise since it was read."""
    review_reason = (
        "The assignment has a new exercise, and this work is not among these submissions."
    )
    review_reasons = [other for other in work.review_reasons if other != review_reason]
    is_complete = all(task.folder.id in work.answers for task in assignment.tasks)
    return replace(
        work,
        review_reasons=tuple(review_reasons if is_complete else [*review_reasons, review_reason]),
    )
