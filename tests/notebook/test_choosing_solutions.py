"""A lesson that builds on an exercise uses the learner's answer if it passes."""

import json

from gpulearn.course import catalogue
from gpulearn.notebook.solutions import choose
from gpulearn.workspace.files import Workspace


def test_the_first_answer_that_passes_is_taken_and_a_failing_one_is_named(tmp_path, monkeypatch):
    folder, workspace = catalogue.exercise("pytorch/predict_decode_speed"), Workspace(tmp_path)
    workspace.update()
    assert choose(folder, workspace).whose == choose(folder, None).whose == "the reference"

    right = folder.code("solution").replace("2 * parameters", "parameters * 2.0")
    workspace.answer(folder).write_text(right.replace("max(", "min("))
    choice = choose(folder, workspace)
    assert choice.whose.startswith("the reference, since yours in exercises/pytorch/predict")
    assert choice.load()(1e9, 2, 1, 1000, 100)["step_seconds"] == 0.002

    (lesson,) = tmp_path.glob("lessons/*/03_*.ipynb")
    notebook = json.loads(lesson.read_text())
    notebook["cells"].append({"cell_type": "code", "source": right})
    lesson.write_text(json.dumps(notebook))
    assert choose(folder, workspace).whose.startswith("yours, from lessons/1_pytorch/03_")
    monkeypatch.setattr("gpulearn.user_code.notebook_history", lambda: [("In [1]", right)])
    assert choose(folder, workspace).whose == "yours, from this notebook"
