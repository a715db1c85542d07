"""Sends a sandboxed child what it needs of an exercise's folder, since it cannot read that."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Any

from gpulearn.grading import harness
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.storage import read_text
from gpulearn.workers.sandbox.bubblewrap import SCRATCH
from gpulearn.workers.worker import Worker

_FOLDER = Path(SCRATCH, ".exercise")


def send_file(worker: Worker, path: Path) -> str:
    """Copy a text file into the sandbox, and return its path there."""
    worker.call(_write_file, name=path.name, text=read_text(path))
    return str(_FOLDER / path.name)


def send_harness(worker: Worker, folder: ExerciseFolder) -> str | None:
    """Send the exercise's harness and the references that it uses. Return its path, if any."""
    if not folder.harness:
        return None
    path = Path(folder.harness)
    if exercises := _referenced(read_text(path)):
        solutions = {exercise: harness.read_reference(exercise) for exercise in exercises}
        worker.call(_keep_references, solutions=solutions)
    return send_file(worker, path)


def _referenced(text: str) -> list[str]:
    """Return the exercises that are named, as string literals, in calls of `references`."""
    return [
        str(argument.value)
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "references"
        for argument in node.args
        if isinstance(argument, ast.Constant)
    ]


def _write_file(name: str, text: str) -> None:
    _FOLDER.mkdir(exist_ok=True)
    (_FOLDER / name).write_text(text)


def _keep_references(solutions: dict[str, Any]) -> None:
    harness.staged_references.update(solutions)
