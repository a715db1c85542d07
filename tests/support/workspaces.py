"""The things that a learner does to a workspace."""

import json

from gpulearn.course import catalogue
from gpulearn.grading.verdict import Verdict
from gpulearn.submission.files import read_cells
from gpulearn.workspace import progress
from gpulearn.workspace.answers import answer_in
from gpulearn.workspace.files import Workspace
from gpulearn.workspace.progress import Progress


def status_of(workspace, exercise):
    return Progress(Workspace(workspace.root)).statuses[exercise]


def record(exercise, path, status, cells=None):
    """As a check of the file would, or of a kernel that has run `cells`."""
    folder = catalogue.exercise(exercise)
    graded = answer_in(cells or read_cells(path), folder, path.parent)
    recorder = progress.recorder(folder, graded, path, from_kernel=bool(cells))
    return recorder(Verdict(exercise, status))


def edit_cell(notebook, containing, source):
    content = json.loads(notebook.read_text())
    code = (cell for cell in content["cells"] if cell["cell_type"] == "code")
    next(cell for cell in code if containing in "".join(cell["source"]))["source"] = source
    notebook.write_text(json.dumps(content))
