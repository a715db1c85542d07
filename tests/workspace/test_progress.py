"""One record of progress, shared by notebooks and commands."""

import json
import os
import subprocess
import sys

import pytest
from support.answers import solution
from support.commands import python
from support.workspaces import edit_cell, record, status_of

from gpulearn.course import catalogue
from gpulearn.findings import UsageError
from gpulearn.workspace import progress, progress_store
from gpulearn.workspace.answers import saved_answer
from gpulearn.workspace.progress import Progress

ADD, NEXT = "numba/vector_add", "numba/off_the_end"
FOLDER = catalogue.exercise(ADD)
ENTRY = f"def {FOLDER.spec.entry}("
RIGHT = solution(ADD)
WRONG = solution(ADD, "a[i] + b[i]", "a[i] - b[i]")


def test_a_pass_goes_stale_with_the_answer_and_comes_back_with_it(workspace):
    def state_after(text, status=None):
        path.write_text(text)
        if status:
            record(ADD, path, status)
        return status_of(workspace, ADD).state

    path = workspace.answer(FOLDER)
    assert status_of(workspace, ADD).state == "not-started"
    assert state_after(RIGHT) == "started"
    assert state_after(RIGHT, "passed") == "passed"
    assert state_after(f"# mine\n{RIGHT}\nprint(1)") == "passed"
    assert state_after(WRONG) == state_after(RIGHT.replace(ENTRY, ENTRY + "(")) == "stale"
    assert state_after(WRONG, "failed") == "failed"
    assert state_after(RIGHT) == "passed"
    path.unlink()
    assert status_of(workspace, ADD).state == "stale"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_saving_again_as_windows_does_changes_nothing(workspace, encoding):
    (path := workspace.answer(FOLDER)).write_text(RIGHT)
    record(ADD, path, "passed")
    untouched = workspace.answer(catalogue.exercise(NEXT))
    for each in (path, untouched):
        each.write_text(each.read_text(), encoding, newline="\r\n")
    assert [status_of(workspace, name).state for name in (ADD, NEXT)] == ["passed", "not-started"]


@pytest.mark.parametrize("status", ["grader-error", "not-attempted"])
def test_only_a_real_verdict_is_recorded(workspace, status):
    (path := workspace.answer(FOLDER)).write_text(RIGHT)
    record(ADD, path, status)
    assert status_of(workspace, ADD).state == "started"
    record(ADD, path, "passed")
    record(ADD, path, status)
    assert status_of(workspace, ADD).state == "passed"


@pytest.mark.parametrize(
    ("saved", "state"), [(RIGHT, "passed"), (WRONG, "stale")], ids=["the same", "another"]
)
def test_a_notebook_that_is_checked_before_it_is_saved(workspace, saved, state):
    notebook = workspace.notebook(FOLDER)
    os.utime(notebook, (1, 1))
    record(ADD, notebook, "passed", [("In [1]", WRONG), ("In [2]", RIGHT)])
    found = status_of(workspace, ADD)
    assert (found.state, found.unsaved) == ("passed", True)
    edit_cell(notebook, ENTRY, saved)
    found = status_of(workspace, ADD)
    assert (found.state, found.unsaved) == (state, False)


def test_the_next_exercise_may_reuse_a_name(workspace):
    notebook, answer = workspace.notebook(FOLDER), f"SIZE = 1\n{ENTRY}): return SIZE"
    edit_cell(notebook, ENTRY, answer)
    record(ADD, notebook, "passed", [("In [1]", answer)])
    edit_cell(notebook, f"def {catalogue.exercise(NEXT).spec.entry}(", "SIZE = 2")
    os.utime(notebook, (1, 1))
    assert status_of(workspace, ADD).state == "passed"


def test_a_pass_in_one_place_outlasts_a_failure_in_the_other(workspace):
    edit_cell(notebook := workspace.notebook(FOLDER), ENTRY, RIGHT)
    record(ADD, notebook, "passed")
    (path := workspace.answer(FOLDER)).write_text(WRONG)
    record(ADD, path, "failed")
    assert (status_of(workspace, ADD).state, status_of(workspace, ADD).path) == ("passed", notebook)


def test_the_next_step_follows_the_learner(workspace):
    def step():
        return Progress(workspace).next_step().exercise.id

    assert step() == "start/first_kernel"
    (path := workspace.answer(FOLDER)).write_text(RIGHT)
    assert step() == ADD
    record(ADD, path, "passed")
    assert step() == NEXT
    for folder in catalogue.exercises():
        workspace.answer(folder).write_text(folder.code("solution"))
        recorder = progress.recorder(
            folder, saved_answer(workspace.answer(folder), folder), workspace.answer(folder)
        )
        recorder(progress.Verdict(folder.id, "passed"))
    assert Progress(workspace).next_step() is None


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\0",
        "[1]",
        '{"format": 1, "exerc',
        '{"format": Infinity}',
        '{"format": 1, "exercises": {"numba/vector_add": {"checks": {"a": {"passed": []}}}}}',
        '{"format": 1, "exercises": {"numba/vector_add": {"hints": "two"}}}',
    ],
)
def test_a_damaged_record_blocks_nothing_and_is_set_aside(workspace, text):
    (workspace.root / progress_store.PATH).write_text(text)
    (path := workspace.answer(FOLDER)).write_text(RIGHT)
    assert Progress(workspace).is_damaged
    assert record(ADD, path, "passed") == ""
    assert status_of(workspace, ADD).passed and not Progress(workspace).is_damaged
    assert [path.read_text() for path in workspace.root.glob(".gpulearn/*damaged*")] == [text]


def test_a_newer_record_is_refused_and_left_alone(workspace):
    (book := workspace.root / progress_store.PATH).write_text('{"format": 2}')
    assert "Upgrade gpulearn" in record(ADD, workspace.answer(FOLDER), "passed")
    with pytest.raises(UsageError, match="format 2"):
        Progress(workspace)
    assert book.read_text() == '{"format": 2}'


def test_a_record_that_cannot_be_written_is_only_mentioned(workspace):
    (workspace.root / progress_store.PATH).with_suffix(".lock").mkdir()
    assert "not recorded" in record(ADD, workspace.answer(FOLDER), "passed")


def test_writers_at_once_lose_nothing(workspace):
    script = """
import pathlib
from gpulearn.workspace import progress_store
input()
for _ in range(50):
    with progress_store.visiting(pathlib.Path.cwd(), "a") as entry:
        entry.hints += 1
"""
    writers = [
        subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) for _ in range(3)
    ]
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert progress_store.read(workspace.root).entries["a"].hints == 150


def test_nothing_is_recorded_when_switched_off_or_for_a_file_elsewhere(workspace, monkeypatch):
    (outside := workspace.root.parent / "answer.py").write_text(RIGHT)
    record(ADD, outside, "passed")
    monkeypatch.setenv(progress.SWITCH, "off")
    record(ADD, workspace.answer(FOLDER), "passed")
    assert not (workspace.root / progress_store.PATH).exists()


SHELL = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in json.loads(sys.argv[1]):
    shell.run_cell(cell, store_history=True).raise_error()
"""


@pytest.mark.slow
def test_a_check_in_a_notebook_counts(workspace, tmp_path):
    folder = catalogue.exercise("cuda/vector_add")
    notebook, answer = workspace.notebook(folder), solution(folder.id)
    cells = ["import gpulearn; gpulearn.setup()", answer, f"gpulearn.check({folder.id!r})"]
    result = python("-c", SHELL, json.dumps(cells), cwd=notebook.parent, IPYTHONDIR=str(tmp_path))
    assert result.returncode == 0, result.stdout + result.stderr
    found = status_of(workspace, folder.id)
    assert (found.state, found.path, found.unsaved) == ("passed", notebook, True)


@pytest.mark.slow
def test_building_a_lesson_records_nothing(workspace):
    from gpulearn.site.lessons import build

    source = workspace.root / "lessons/4_cuda/99_trial.py"
    check = "assert gpulearn.check('cuda/vector_add').passed"
    setup = "import gpulearn\ngpulearn.setup()"
    source.write_text(f"# %%\n{setup}\n{solution('cuda/vector_add')}\n# %%\n{check}\n")
    build(source)
    assert not (workspace.root / progress_store.PATH).exists()
