"""One notebook gets one verdict, whichever command or call grades it."""

import json
from pathlib import Path

import pytest
from rich.console import Console
from support.answers import solution
from support.ipython_shell import run_cells
from support.workspaces import edit_cell, record, status_of
from typer.testing import CliRunner

from gpulearn.classroom.intake.answers import work_in
from gpulearn.classroom.intake.archives import Node
from gpulearn.classroom.intake.layouts import Upload
from gpulearn.classroom.records import Student
from gpulearn.cli.main import app
from gpulearn.course import catalogue
from gpulearn.grading.grader import grade
from gpulearn.grading.verdict import Verdict
from gpulearn.notebook.solutions import choose
from gpulearn.workspace import watch
from gpulearn.workspace.progress import Progress

ADD, NEXT = "numba/vector_add", "numba/off_the_end"
FOLDER = catalogue.exercise(ADD)
RIGHT, WRONG = solution(ADD), solution(ADD, "THREADS = 256", "THREADS = 4096")
CHECK = f'gpulearn.check("{ADD}")'
LATER = f"THREADS = 256\ndef {catalogue.exercise(NEXT).entry}(): return THREADS"


def save(path, *sources):
    cells = [{"cell_type": "code", "source": source} for source in sources]
    path.write_text(json.dumps({"cells": cells}))


def checked(*arguments):
    arguments = ["check", *map(str, arguments), "--json", "--no-time"]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


@pytest.mark.parametrize(
    ("cells", "status"),
    [
        ([RIGHT, CHECK, "THREADS = 4096"], "passed"),
        ([WRONG, CHECK, LATER], "failed"),
        ([WRONG, LATER], "failed"),
        ([RIGHT, CHECK, "def add_kernel(): pass"], "passed"),
    ],
    ids=["changed below the check", "hidden by the next exercise", "no check", "kernel reused"],
)
def test_every_path_to_a_verdict_agrees(cells, status, workspace):
    save(path := workspace.notebook(FOLDER), *cells)
    upload = Upload(Node(path.name, open=lambda: path.open("rb")))
    found = work_in([upload], Student("a", "a"), [FOLDER]).answers[ADD]
    assert not found.rivals
    assert {
        checked(ADD)["status"],
        checked(ADD, "--file", path)["status"],
        status_of(workspace, ADD).state,
        grade(FOLDER, found.code).status,
        "passed" if choose(FOLDER, workspace).whose.startswith("yours") else "failed",
    } == {status}


def test_a_pass_goes_stale_though_a_later_cell_restores_the_value(workspace):
    save(path := workspace.notebook(FOLDER), RIGHT, CHECK, LATER)
    record(ADD, path, "passed")
    assert status_of(workspace, ADD).passed
    edit_cell(path, "def vector_add", WRONG)
    assert status_of(workspace, ADD).state == "stale"


def test_check_names_what_it_left_out(workspace):
    workspace.answer(FOLDER).write_text(f"{RIGHT}print(1 / 0)\n")
    verdict = checked(ADD)
    assert verdict["status"] == "passed"
    assert f"line {RIGHT.count(chr(10)) + 1}." in verdict["remarks"][0]
    save(path := workspace.notebook(FOLDER), RIGHT, CHECK, "THREADS = 4096")
    assert "`THREADS` is defined again below the check" in checked(path)["remarks"][0]


def test_progress_that_the_first_release_recorded_still_holds(workspace):
    """The record was written by that release's `check` and `hint`, on the files beside it."""
    files = json.loads((Path(__file__).parent / "fixtures/progress_0.1.0.json").read_text())
    for name, text in files.items():
        (workspace.root / name).write_text(text)
    progress = Progress(workspace)
    states = {name: found.state for name, found in progress.statuses.items() if found.path}
    assert not progress.is_damaged
    assert states == {
        "start/first_kernel": "passed",
        ADD: "passed",
        NEXT: "passed",
        "cuda/vector_add": "failed",
    }
    record("cuda/vector_add", workspace.root / "exercises/cuda/vector_add.py", "passed")
    assert status_of(workspace, "cuda/vector_add").passed
    (workspace.root / "exercises/start/sizes.py").write_text("ONE = 2")
    edit_cell(workspace.notebook(FOLDER), "def vector_add", WRONG)
    assert [status_of(workspace, name).state for name in ("start/first_kernel", ADD, NEXT)] == [
        "stale",
        "stale",
        "passed",
    ]


@pytest.mark.slow
def test_a_kernel_agrees_with_its_file_and_says_when_it_cannot(workspace, tmp_path):
    save(path := workspace.notebook(FOLDER), RIGHT, CHECK, "THREADS = 4096")
    state = f"""from gpulearn.workspace.progress import *
print(Progress(Workspace.around(Path.cwd())).statuses["{ADD}"].state)"""
    edit = f"(path := Path({str(path)!r})).write_text(path.read_text().replace('256', '2048'));"
    other = solution(ADD, "THREADS = 256", "THREADS = 128")
    cells = ["import gpulearn; gpulearn.setup()", RIGHT, "THREADS = 4096", CHECK]
    outputs = run_cells([*cells, other, CHECK, state, edit, CHECK, state], path.parent, tmp_path)
    same, _, unsaved, ahead, _, not_run, behind = (" ".join(text.split()) for text in outputs[3:])
    assert same.startswith(f"{ADD}: passed") and "not the code saved" not in same
    assert "they differ in `THREADS`. Save the notebook" in unsaved and ahead == "passed"
    assert "The file is newer" in not_run and behind == "stale"


def test_watch_grades_the_variant_that_a_file_names_and_does_not_record_it(workspace, monkeypatch):
    exercise, graded, out = catalogue.exercise("numba/blur"), [], Console(record=True)
    token = exercise.variants.token(1)
    (path := workspace.answer(exercise)).write_text(exercise.with_variant(token).code("stub"))

    def grade(form, code):
        graded.append(form.variant)
        return Verdict(form.id, "passed")

    monkeypatch.setattr(watch, "grade", grade)
    session = watch.WatchSession(workspace, exercise, watch.WatchScreen(workspace, out, None))
    session._queue(exercise, path)
    session._grade(exercise, path)
    assert graded == [token] and f"variant {token}" in out.export_text()
    assert not Progress(workspace).statuses[exercise.id].passed
