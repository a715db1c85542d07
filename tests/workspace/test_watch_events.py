"""However an editor saves, a change of code is one event."""

import json
import queue

import pytest
import watchfiles

from gpulearn.workspace.watch_events import SaveDetector, reporting_saves


@pytest.fixture
def answer(tmp_path):
    (path := tmp_path / "exercises/numba/a.py").parent.mkdir(parents=True)
    path.write_text("x = 1")
    return path


def test_a_save_by_renaming_with_an_editors_other_files(answer, tmp_path):
    files = SaveDetector(tmp_path)
    answer.rename(answer.with_name("a.py~"))
    answer.with_name(".a.py.swp").write_bytes(b"\0")
    answer.with_name(".#a.py").symlink_to("nowhere")
    assert files.scan() == []
    answer.write_text("x = 2")
    assert [(save.path, save.cells[0][1]) for save in files.scan()] == [(answer, "x = 2")]
    answer.write_text("x = 2")
    assert files.scan() == []


def test_a_notebooks_outputs_and_half_a_notebook(tmp_path):
    def text(source, output):
        return json.dumps({"cells": [{"cell_type": "code", "source": source, "outputs": output}]})

    (path := tmp_path / "lessons/0_start/a.ipynb").parent.mkdir(parents=True)
    path.write_text(text("x = 1", []))
    files = SaveDetector(tmp_path)
    path.write_text(text("x = 1", ["one"]))
    assert files.scan() == []
    path.write_text(text("x = 2", [])[:20])
    assert "not a readable Jupyter notebook" in files.scan()[0].problem
    path.write_text(text("x = 2", []))
    assert [(save.before[0][1], save.cells[0][1]) for save in files.scan()] == [("x = 1", "x = 2")]


def test_saves_are_seen_where_the_system_gives_no_events(answer, tmp_path, monkeypatch):
    def refuse(*paths, **options):
        raise OSError("OS file watch limit reached")

    monkeypatch.setattr(watchfiles, "watch", refuse)
    saves = queue.SimpleQueue()
    with reporting_saves(tmp_path, saves.put):
        answer.write_text("x = 22")
        assert saves.get(timeout=30).path == answer
