"""A full disk is never the learner's failure, and leaves nothing wrong behind."""

import errno
import json
import os
import subprocess
import sys

import pytest
from support.answers import graded, solution
from support.sandboxes import needs_sandbox
from support.workspaces import record, status_of

from gpulearn import storage
from gpulearn.course import catalogue
from gpulearn.findings import UsageError
from gpulearn.workspace import progress_store

ADD = "cuda/vector_add"
FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
# Grades with room, then other code with each amount of room, and then that code with room again.
FILLING = """
import json, os, pathlib, sys
from support.answers import graded, solution
filler, statuses = pathlib.Path(sys.argv[1], "filler"), []
text = solution("triton/softmax")
for room in (None, 0, 12_000, None):
    if room is not None:
        space = os.statvfs(filler.parent)
        filler.write_bytes(bytes(space.f_bavail * space.f_frsize - room))
    verdict = graded("triton/softmax", "\\n" * bool(statuses) + text)
    statuses.append([verdict.status, verdict.note])
    filler.unlink(missing_ok=True)
print(json.dumps(statuses))
"""


@pytest.mark.slow
@needs_sandbox
@pytest.mark.parametrize("variable", ["GPULEARN_CACHE", "TMPDIR"])
def test_a_compiler_that_runs_out_of_disk_is_a_grader_error(variable, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["bwrap", "--dev-bind", "/", "/", "--size", str(24 << 20), "--tmpfs", disk]
    places = {"GPULEARN_CACHE": str(tmp_path / "cache"), variable: str(disk)}
    environment = os.environ | places | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [*mount, sys.executable, "-c", FILLING, disk]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    before, *full, after = json.loads(result.stdout)
    assert before == after == ["passed", ""]
    for status, note in full:
        assert status == "grader-error" and f"{disk}: No space left" in note and variable in note


def test_an_ordinary_failure_is_still_one_when_only_the_cache_is_full(monkeypatch):
    def write_error(folder):
        return FULL if folder == storage.cache_folder() else None

    monkeypatch.setattr("gpulearn.grading.machine.write_error", write_error)
    assert graded(ADD, solution(ADD, "a[i] + b[i]", "missing")).status == "failed"


def test_nothing_that_was_made_on_a_full_disk_is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULEARN_CACHE", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(storage, "write_error", lambda folder: FULL)
        assert storage.cached("shelf", 1, lambda: "") == ""
    assert storage.cached("shelf", 1, lambda: "whole") == "whole"


def test_a_full_workspace_loses_nothing(workspace, monkeypatch):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise FULL

    (path := workspace.answer(catalogue.exercise(ADD))).write_text(solution(ADD))
    record(ADD, path, "passed")
    book = workspace.root / progress_store.PATH
    book.write_text(book.read_text().replace('"exercises": {', '"exercises": {"damaged": 1,'))
    before = {file: file.read_bytes() for file in workspace.root.rglob("*") if file.is_file()}
    monkeypatch.setattr(type(path), "write_bytes", write_half)
    assert "No space left" in record(ADD, path, "failed")
    with pytest.raises(UsageError, match="No space left"):
        workspace.restore(path, "starting code")
    assert {
        file: file.read_bytes() for file in workspace.root.rglob("*") if file.is_file()
    } == before
    assert status_of(workspace, ADD).passed
