"""The points that a verdict earns."""

from dataclasses import replace

import pytest
from support.assignments import CREDIT, SMALLEST, read

from gpulearn.classroom.assignments.assignment import Credit, Task
from gpulearn.classroom.scores import scoring
from gpulearn.course import catalogue
from gpulearn.findings import Finding
from gpulearn.grading import grader
from gpulearn.grading.grader import grade
from gpulearn.grading.verdict import Verdict
from gpulearn.workers.code import Chunk


@pytest.mark.parametrize(
    ("kinds", "answers", "points"),
    [
        (["race"], (True, False, True), 7),
        (["over-budget"], (True, True, False), 8),
        (["race", "over-budget"], (True, False, False), 5),
        (["float64"], (True, True, True), 8),  # advice that the exercise forbids
        (["wrong-result"], (False, True, None), 0),
        (["wrong-result"], (False, True, True), 0),  # on hidden inputs
        (["broken-rule"], (False, True, None), 0),
        (["exception"], (None, None, True), 0),
    ],
)
def test_safety_and_budget_only_count_beside_right_numbers(tmp_path, kinds, answers, points):
    verdict = Verdict("", "failed", tuple(Finding(kind, "") for kind in kinds), *answers)
    assert scoring.points_for(read(tmp_path, SMALLEST + CREDIT).tasks[0], verdict) == points
    assert scoring.points_for(read(tmp_path, SMALLEST).tasks[0], verdict) == 0


def test_only_a_pass_earns_all_and_a_fault_has_no_score(tmp_path):
    task = read(tmp_path, SMALLEST + CREDIT).tasks[0]
    assert scoring.points_for(task, Verdict("", "passed", (), True, True, True)) == 10
    assert scoring.points_for(task, Verdict("", "not-attempted", (), True, True, False)) == 0
    with pytest.raises(ValueError, match="no score"):
        scoring.points_for(task, Verdict("", "grader-error"))


@pytest.mark.slow
def test_starting_code_with_an_idle_change_earns_nothing():
    folder = catalogue.exercise("numba/missing_barrier")
    task, entry = Task(folder, 10, Credit(0.5, 0.3, 0.2)), folder.spec.entry
    verdict = grade(folder, (Chunk("a.py", f"{folder.code('stub')}\n{entry} = {entry}\n"),))
    assert (verdict.status, verdict.right, verdict.safe) == ("failed", True, False)
    assert scoring.points_for(task, verdict) == 0
    fixed = Verdict("", "failed", (Finding("over-budget", ""),), True, True, False)
    assert scoring.points_for(task, fixed) == 8


def test_an_out_of_bounds_write_that_leaves_the_numbers_right_loses_the_share_for_safety():
    folder = catalogue.exercise("numba/vector_add")
    code = folder.code("solution").replace(
        "a[i] + b[i]", "a[i] + b[i]\n    else:\n        out[i] = 0"
    )
    verdict = grade(folder, (Chunk("a.py", code),))
    assert (verdict.right, verdict.safe) == (True, False)
    assert scoring.points_for(Task(folder, 10, Credit(0.5, 0.3, 0.2)), verdict) == 7
    assert scoring.points_for(Task(folder, 10), verdict) == 0


def test_what_the_starting_code_achieves_is_measured_for_each_variant(tmp_path, monkeypatch):
    slow = Verdict("", "failed", (Finding("over-budget", ""),), True, True, False)
    wrong = Verdict("", "failed", (Finding("wrong-result", ""),), False)
    monkeypatch.setenv("GPULEARN_CACHE", str(tmp_path))
    monkeypatch.setattr(grader, "grade", lambda folder, code: wrong if folder.variant else slow)
    default = replace(catalogue.exercise("numba/column_sums"), title="not measured before")
    folders = default, default.with_variant(default.variants.token(1))
    tasks = (Task(folder, 10, Credit(0.5, 0.3, 0.2)) for folder in folders)
    assert [scoring.points_for(task, slow) for task in tasks] == [0, 8]
