from pathlib import Path

import pytest
from support.assignments import SMALLEST, exercise_with_variants, read

from gpulearn.classroom.assignments.assignment import Assignment, Task
from gpulearn.classroom.lms.autograders import container
from gpulearn.classroom.lms.autograders.package import Options
from gpulearn.classroom.records import FoundAnswer, Student, Work
from gpulearn.findings import UsageError
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.verdict import Verdict
from gpulearn.workers.code import Chunk


def test_where_no_sandbox_can_start_only_the_instructor_can_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(container.sandbox, "obstacle", lambda: "There are no namespaces.")
    with pytest.raises(UsageError, match=r"no namespaces.*--no-sandbox"):
        container.grade_work(read(tmp_path, SMALLEST), Work(Student("", "")), Options())


def test_the_reference_and_the_starting_code_use_the_shared_harness_too(tmp_path, monkeypatch):
    (place := exercise_with_variants(tmp_path)).joinpath("harness.py").write_text("# own")
    folder = ExerciseFolder.read(place)
    task = Task(folder.with_variant(folder.variants.token(1)), 10)
    harnesses = []

    def note(folder):
        path = Path(folder.harness)
        harnesses.append((path.is_relative_to(place), path.read_text()))

    def grade(folder, *arguments):
        note(folder.default)  # whose solution sets the budgets
        return Verdict(folder.id, "failed")

    monkeypatch.setattr(container, "grade", grade)
    monkeypatch.setattr(container.scoring, "points_for", lambda task, _: note(task.folder) or 0)
    work = Work(Student("", ""), {folder.id: FoundAnswer((Chunk("a.py", ""),))})
    container.grade_work(Assignment("T", (task,)), work, Options(sandboxed=False))
    assert harnesses == [(False, "# own")] * 3
