"""Finds the exercise that a learner means by an id, a short name or a path."""

from __future__ import annotations

import os
from pathlib import Path

from gpulearn.course import catalogue
from gpulearn.course.answers import answer_in
from gpulearn.findings import UsageError
from gpulearn.grading.folder import ExerciseFolder
from gpulearn.submission.files import read_cells


def answer_file(name: str) -> Path | None:
    """Return the `.py` or `.ipynb` file that `name` is the path of, if there is one."""
    is_code = name.lower().endswith((".py", ".ipynb"))
    return Path(name) if is_code and os.path.isfile(name) else None  # noqa: PTH113, never raises


def exercise_named(name: str) -> ExerciseFolder:
    """Return the exercise with that id or short name, or that the file at that path answers."""
    if (file := answer_file(name)) is None:
        return catalogue.exercise(name)
    place = str(file.resolve())
    own = [folder for folder in catalogue.exercises() if folder.outline.is_named(place)]
    return own[0] if own else exercise_in(file)


def exercise_in(file: Path) -> ExerciseFolder:
    """Return the one exercise whose entry the file defines."""
    cells = read_cells(file)
    found = [
        folder
        for folder in catalogue.exercises()
        if any(folder.entry in text for _, text in cells)
        and answer_in(cells, folder, file.parent).code
    ]
    if len(found) != 1:
        answers = " and ".join(folder.id for folder in found) or "no exercise"
        raise UsageError(
            f"{file} answers {answers}. Name the one you mean, as in: gpulearn check ID --file F"
        )
    return found[0]
