"""A workspace stands alone, and one from an earlier release gains what is new."""

import json
import re
import tarfile
from pathlib import Path

import pytest

from gpulearn.course import catalogue
from gpulearn.storage import write_atomically
from gpulearn.workspace import files as workspace_files
from gpulearn.workspace.files import DIGESTS, MARKER, Workspace
from gpulearn.workspace.progress import Progress


def test_every_link_in_a_workspace_leads_to_one_of_its_files(tmp_path):
    Workspace(tmp_path).update()
    pages = {path: path.read_text() for path in tmp_path.glob("docs/guides/*.md")}
    for notebook in tmp_path.glob("lessons/*/*.ipynb"):
        cells = json.loads(notebook.read_text())["cells"]
        prose = (cell["source"] for cell in cells if cell["cell_type"] == "markdown")
        pages[notebook] = "\n".join(map("".join, prose))
    links = [
        page.parent / target
        for page, text in pages.items()
        for target in re.findall(r"\]\(([\w./-]+\.(?:md|ipynb))[#)]", text)
    ]
    assert len(links) > 20 and [link for link in links if not link.is_file()] == []


def test_a_workspace_with_one_lesson_keeps_its_work_and_gains_the_rest(tmp_path):
    mine = {
        str(MARKER): '{"format": 1}\n',
        "exercises/numba/vector_add.py": "# my answer\n",
        "lessons/2_numba/07_a_kernel_and_its_threads.ipynb": '{"cells": []}\n',
    }
    for name, text in mine.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    workspace = Workspace.around(tmp_path)
    assert workspace.current().id == "numba/vector_add"
    assert len(workspace.update().kept) == 2
    assert {name: (tmp_path / name).read_text() for name in mine} == mine
    assert all(workspace.answer(folder).is_file() for folder in catalogue.exercises())
    assert workspace.current().id == "numba/vector_add"


@pytest.fixture
def released(tmp_path):
    """Eight of the files that release 0.1.0's `gpulearn start` wrote, and its own records."""
    archive = Path(__file__).with_name("fixtures") / "workspace_0.1.0.tar.xz"
    with tarfile.open(archive) as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            write_atomically(tmp_path / member.name, files.extractfile(member).read())
    return Workspace.around(tmp_path)


def test_a_released_workspace_opens_whole_and_is_brought_up_to_date(released, monkeypatch):
    mine = released.root / "exercises/numba/vector_add.py"
    mine.write_text(work := mine.read_text() + "# my answer\n")
    states = {name: status_of.state for name, status_of in Progress(released).statuses.items()}
    assert {name for name, state in states.items() if state != "not-started"} == {
        "numba/vector_add"
    }

    before = {released.name_of(path) for path in released.root.glob("[!.]*/*/*")}
    newer = {name: text + "\n" for name, text in workspace_files.all_files().items()}
    monkeypatch.setattr(workspace_files, "all_files", lambda: newer)
    changes = released.update()
    assert changes.kept == changes.outdated == [released.name_of(mine)]
    assert set(changes.updated) == before - set(changes.kept) and len(before) == 8
    assert {name: (released.root / name).read_text() for name in newer} == newer | {
        released.name_of(mine): work
    }
    assert json.loads((released.root / MARKER).read_text()) == {"format": 1}


@pytest.mark.parametrize("is_damaged", [False, True])
def test_only_a_provably_unedited_file_is_updated(tmp_path, monkeypatch, is_damaged):
    def update(text):
        monkeypatch.setattr(workspace_files, "all_files", lambda: dict.fromkeys("ab", text))
        Workspace(tmp_path).update()
        return [(tmp_path / name).read_text() for name in "ab"]

    update("first")
    (tmp_path / "a").write_text("mine")
    assert update("second") == ["mine", "second"]
    if is_damaged:
        (tmp_path / DIGESTS).write_text("{")
    assert update("third") == ["mine", "second" if is_damaged else "third"]
