"""Saves a public case's inputs and expected result, and shows how to load them."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpulearn.course.workspace import Workspace
from gpulearn.grading.cases import NumberedCase
from gpulearn.grading.folder import ExerciseFolder
from gpulearn.storage import write_atomically

# For each language: its import, and the expressions for an array on the host and on the device.
_TORCH = "import numpy, torch", "torch.from_numpy({})", "{}.cuda()"
_LIBRARIES = {
    "pytorch": _TORCH,
    "triton": _TORCH,
    "numba": ("import numpy; from numba import cuda", "{}", "cuda.to_device({})"),
    "cuda": ("import cupy, numpy", "{}", "cupy.asarray({})"),
}


@dataclass(frozen=True)
class SavedCase:
    """`path` is None if the case was not saved, and then `sentence` says why."""

    sentence: str
    path: Path | None = None
    loading: Sequence[str] = ()  # lines of Python


def save_case(folder: ExerciseFolder, case: NumberedCase) -> SavedCase:
    """Write the case to an `.npz` file in the workspace's `cases` folder, or else in this one."""
    if case.stage == "sampled":
        return SavedCase(f"Case {case.number} is too large to save.")
    arguments = case.arguments(folder.id)
    results = folder.spec.results_for(case.case, arguments)
    expected = {
        "expected" if len(results) == 1 else f"expected_{name}": values
        for name, values in results.items()
    }
    arrays: dict[str, Any] = {
        name: value.astype(np.float32) if _is_bfloat16(value) else value
        for name, value in (arguments | expected).items()
    }
    np.savez(content := io.BytesIO(), **arrays)
    workspace = Workspace.around(Path.cwd())
    directory = workspace.root / "cases" if workspace else Path.cwd()
    path = directory / f"{folder.part}_{folder.path.name}_case_{case.number}.npz"
    shown = os.path.relpath(path)
    try:
        write_atomically(path, content.getvalue())
    except OSError as error:
        return SavedCase(f"Case {case.number} could not be saved in {shown}: {error.strerror}.")
    sentence = f"The inputs and expected result of case {case.number} are saved. To load them:"
    return SavedCase(sentence, path, _loading_lines(folder, case, shown, arguments, list(expected)))


def _is_bfloat16(value: object) -> bool:
    """NumPy's file format has no such type, and float32 holds each of its values."""
    return isinstance(value, np.ndarray) and value.dtype.name == "bfloat16"


def _loading_lines(
    folder: ExerciseFolder,
    case: NumberedCase,
    path: str,
    arguments: dict[str, Any],
    expected: list[str],
) -> list[str]:
    spec, (imports, on_host, on_device) = folder.spec, _LIBRARIES[folder.language]
    load = f"saved = numpy.load({json.dumps(path, ensure_ascii=False)})"
    if folder.harness or spec.ranks:
        return [
            "import numpy",
            f"{load}  # {', '.join([*arguments, *expected])}",
            f"# The grader builds the arguments of {spec.entry} from these.",
        ]
    lines = [imports, load]
    for name, value in arguments.items():
        if not isinstance(value, np.ndarray):
            lines.append(f"{name} = {value!r}")
            continue
        array = on_host.format(f'saved["{name}"]') + (".bfloat16()" if _is_bfloat16(value) else "")
        line = f"{name} = {on_device.format(array) if spec.arrays_on == 'device' else array}"
        if offset := case.case.offsets.get(name):
            line += f"  # in grading, a slice that starts at element {offset}"
        lines.append(line)
    call = f"{'' if case.case.outputs else 'result = '}{spec.entry}({', '.join(arguments)})"
    wanted = ", ".join(f'saved["{name}"]' for name in expected)
    return [*lines, f"{call}  # compare with {wanted}"]
