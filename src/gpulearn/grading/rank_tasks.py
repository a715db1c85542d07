"""What each rank is asked to do. These functions run there, beside the learner's code."""

from __future__ import annotations

import importlib
import runpy
from collections.abc import Callable
from typing import Any

from gpulearn.device.emulated import current_device
from gpulearn.device.interop import to_numpy
from gpulearn.diagnostics import tampering
from gpulearn.grading import tasks
from gpulearn.grading.spec import RESULT

Chunks = list[dict[str, Any]]


def call_plainly(watch: Callable[[], None], chunks: Chunks, entry: str) -> None:
    watch()
    tasks.load(chunks, entry)
    tasks.call_plainly()


def run_case(
    watch: Callable[[], None], chunks: Chunks, entry: str, arguments: dict[str, Any]
) -> dict[str, Any] | None:
    """None if the code does not define the entry."""
    given = tasks.hand_over(arguments, "pytorch", on_device=True)
    watch()
    tampering.guard()
    if not tasks.load(chunks, entry):
        return None
    (counters := current_device().counters).clear()
    with tasks.learners_code():
        returned = tasks.staged("answer", given, None).call()
        return {
            "counters": dict(counters),
            "result": tasks.collect({RESULT: returned}, given, [])[RESULT],
            "inputs": {name: to_numpy(it) for name, it in given.items()},
        }


def run_library(
    watch: Callable[[], None], chunks: Chunks, spec: str, arguments: dict[str, Any], on_device: bool
) -> Any:
    """The result that the library's own collective gives this rank. No answer is loaded."""
    library = runpy.run_path(spec)["EXERCISE"].ranks.library
    given = tasks.hand_over(arguments, "pytorch", on_device)
    return library(importlib.import_module("torch.distributed"), **given).cpu().numpy()
