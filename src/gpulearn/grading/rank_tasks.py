"""The tasks that the grader gives a rank. They run there, beside the learner's code."""

from __future__ import annotations

import importlib
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpulearn.device.emulated import current_device
from gpulearn.device.interop import to_numpy
from gpulearn.diagnostics import tampering
from gpulearn.grading import tasks
from gpulearn.grading.spec import RESULT
from gpulearn.workers.code import Code
from gpulearn.workers.fork_server import preload

preload(__name__)


@dataclass(frozen=True)
class RankReply:
    """One rank's result, its inputs after the call, and its host counters."""

    result: Any
    inputs: dict[str, Any]
    counters: dict[str, Any]


def call_entry(install_hooks: Callable[[], None], code: Code, entry: str) -> None:
    """Load the code, and call its entry with no arguments."""
    install_hooks()
    tasks.load(code, entry)
    tasks.call_entry()


def run_case(
    install_hooks: Callable[[], None], code: Code, entry: str, arguments: dict[str, Any]
) -> RankReply | None:
    """Call the answer with this rank's arguments. Return None if the code defines no entry."""
    given = tasks.to_library_arrays(arguments, "pytorch", on_device=True)
    install_hooks()
    tampering.guard()
    if not tasks.load(code, entry):
        return None
    (counters := current_device().counters).clear()
    with tasks.learners_code():
        returned = tasks.prepare_call("answer", given, None).call()
        counted = dict(counters)
        result = tasks.collect({RESULT: returned}, given, [])[RESULT]
        return RankReply(result, {name: to_numpy(value) for name, value in given.items()}, counted)


def run_library(
    install_hooks: Callable[[], None],
    code: Code,
    spec: str,
    arguments: dict[str, Any],
    on_device: bool,
) -> Any:
    """Return the result that the library's own collective gives this rank. No answer is loaded."""
    library = runpy.run_path(spec)["EXERCISE"].ranks.library
    given = tasks.to_library_arrays(arguments, "pytorch", on_device)
    return library(importlib.import_module("torch.distributed"), **given).cpu().numpy()
