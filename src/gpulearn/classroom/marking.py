"""From a student's verdicts to their row. What is in doubt is left blank, and says why."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpulearn.classroom import scoring
from gpulearn.classroom.assignment import Assignment, Task
from gpulearn.classroom.records import Found, Lateness, Mark, Row, RowStatus, Work
from gpulearn.grading.verdict import Verdict

SCORE, COMMENT = "score", "comment"
Overrides = Mapping[str, float | str]  # one student's, by an exercise's id, SCORE or COMMENT


def candidates(found: Found) -> list[Found]:
    """The versions of an answer that are to be graded."""
    return [it for it in (found, *found.rivals) if it.code]


def _summary(verdict: Verdict) -> str:
    errors = dict.fromkeys(it.kind for it in verdict.findings if it.severity == "error")
    if verdict.status == "grader-error":
        causes = (it.strip() for it in (verdict.note, *(it.message for it in verdict.findings)))
        cause = next(filter(None, causes), "no reason was given")
        return f"could not be graded: {cause.splitlines()[-1][:200]}"
    return ", ".join(errors) if verdict.status == "failed" else verdict.status.replace("-", " ")


def _mark(task: Task, found: Found, verdicts: Sequence[Verdict]) -> Mark:
    def mark(
        points: float | None, reason: str, verdict: Verdict | None = None, source: str = ""
    ) -> Mark:
        folder = task.folder
        about = folder.id, folder.title, points, task.points
        return Mark(*about, verdict, source, reason, lesson=folder.lesson)

    graded = list(zip(candidates(found), verdicts, strict=True))
    if not graded:
        return mark(0, found.reason or "no answer was found")
    for version, verdict in graded:
        if verdict.status == "grader-error":
            return mark(None, _summary(verdict), verdict, version.source)
        if version.doubt and not verdict.passed:
            return mark(None, version.doubt, verdict, version.source)
    points = [scoring.points_for(task, verdict) for verdict in verdicts]
    version, verdict = graded[points.index(max(points))]
    if len(set(points)) == 1:  # so it does not matter which version was meant
        return mark(points[0], _summary(verdict), verdict, version.source)
    each = (f"{it.source} earns {earned:g}" for (it, _), earned in zip(graded, points, strict=True))
    return mark(None, f"there are several versions: {', '.join(each)}", verdict, version.source)


def _overridden(mark: Mark, overrides: Overrides) -> Mark:
    if mark.exercise not in overrides:
        return mark
    return replace(mark, points=float(overrides[mark.exercise]), is_overridden=True)


def _state(work: Work, marks: Sequence[Mark], lateness: Lateness) -> tuple[RowStatus, list[str]]:
    """The status, and its reasons."""
    unsettled = [it for it in marks if it.points is None]
    reasons = [f"{it.exercise}: {it.reason}" for it in unsettled] + list(work.doubts)
    if any(it.verdict and it.verdict.status == "grader-error" for it in unsettled):
        return "grader-error", reasons
    if lateness.factor is None and any(it.points != 0 for it in marks):
        reasons.append(lateness.reason)
    if reasons:
        return "needs-review", [work.reason, *reasons]
    if work.state != "present" and not any(it.is_overridden for it in marks):
        return work.state, [work.reason or "nothing was handed in"]
    short = [
        f"{it.exercise}: {'set by the instructor' if it.is_overridden else it.reason}"
        for it in marks
        if it.is_overridden or not (it.verdict and it.verdict.passed)
    ]
    return "graded", [*(short or ["every exercise passed"]), lateness.reason]


def row_for(
    assignment: Assignment,
    work: Work,
    verdicts: Mapping[str, Sequence[Verdict]],
    overrides: Overrides | None = None,
) -> Row:
    """`verdicts` has, for each exercise's id, one for each of its `candidates`."""
    overrides, absent = overrides or {}, Found(reason=work.reason)
    marks = tuple(
        _overridden(
            _mark(task, work.answers.get(task.folder.id, absent), verdicts.get(task.folder.id, ())),
            overrides,
        )
        for task in assignment.tasks
    )
    has_points = work.state == "present" or any(it.is_overridden for it in marks)
    lateness = scoring.lateness(assignment, work) if has_points else Lateness()
    status, reasons = _state(work, marks, lateness)
    score = None
    if status not in ("needs-review", "grader-error"):
        score = round(sum(it.points or 0 for it in marks) * (lateness.factor or 0), 2)
    if SCORE in overrides:
        status, score = "graded", float(overrides[SCORE])
        reasons.insert(0, "the score was set by the instructor")
    return Row(
        work.student,
        status,
        "; ".join(filter(None, reasons)),
        score,
        assignment.max_score,
        marks,
        lateness,
        remarks=work.remarks,
        comment=str(overrides.get(COMMENT, "")),
        is_overridden=SCORE in overrides,
    )
