"""What a sandboxed child needs of an exercise's folder. It can read none, so text is sent."""

from __future__ import annotations

import ast
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpulearn.grading import harness
from gpulearn.grading.answers import own_code
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.storage import CONTENT, read_text
from gpulearn.workers.sandbox.mounts import SCRATCH
from gpulearn.workers.worker import Worker


def place_of(name: str) -> str:
    return f"{SCRATCH}/.exercise/{name}"


def receive(name: str, text: str, lent: dict[str, Any]) -> None:
    """Runs in the child."""
    (path := Path(place_of(name))).parent.mkdir(exist_ok=True)
    path.write_text(text)
    harness.lent.update(lent)


def _borrowed(text: str) -> list[ExerciseFolder]:
    """The exercises that are named, as plain strings, in calls of `references`."""
    calls = (it for it in ast.walk(ast.parse(text)) if isinstance(it, ast.Call))
    asking = (it for it in calls if ast.unparse(it.func).rpartition(".")[2] == "references")
    names = [str(it.value) for call in asking for it in call.args if isinstance(it, ast.Constant)]
    return [ExerciseFolder.read(CONTENT / "solutions" / name) for name in names]


def send_harness(worker: Worker, folder: ExerciseFolder) -> str | None:
    """Gives its path in the child."""
    if not folder.harness:
        return None
    text = read_text(Path(folder.harness))
    lent = {
        it.id: (it.spec.entry, [asdict(chunk) for chunk in own_code(it, "solution")])
        for it in _borrowed(text)
    }
    worker.call(receive, name="harness.py", text=text, lent=lent)
    return place_of("harness.py")
