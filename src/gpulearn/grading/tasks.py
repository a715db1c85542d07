"""What the grader asks of a child. These functions run there, beside the learner's code."""

from __future__ import annotations

import contextlib
import gc
import importlib
import runpy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from gpulearn.frontends.arrays import to_library, to_numpy
from gpulearn.frontends.device import current_device
from gpulearn.grading import metering
from gpulearn.grading.harness import reported
from gpulearn.grading.slices import to_slice
from gpulearn.grading.spec import RESULT
from gpulearn.workers import code
from gpulearn.workers.child import LearnerError
from gpulearn.workers.worker import Worker

_entries: dict[str, Callable[..., Any]] = {}


@contextlib.contextmanager
def learners_code() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        raise LearnerError from error


def load(chunks: list[dict[str, Any]], entry: str, name: str = "answer") -> bool:
    """Run the code, and say whether it defined the entry."""
    with learners_code():
        found = code.run(chunks, name).get(entry)
    if callable(found):
        _entries[name] = found
    return callable(found)


def load_in(worker: Worker, answer: code.Code, entry: str, name: str = "answer") -> bool:
    """The grader's side of `load`."""
    return worker.call(load, chunks=[asdict(it) for it in answer], entry=entry, name=name) is True


def call_plainly() -> None:
    with learners_code():
        _entries["answer"]()


class Prepared(NamedTuple):
    """`gather` makes the results from what `call` returns.

    Only `call` is capped and timed, and adds to the host's counters.
    """

    call: Callable[[], Any]
    gather: Callable[[Any], Any] = lambda returned: returned


def staged(name: str, arguments: dict[str, Any], harness: str | None) -> Prepared:
    """A harness's `prepare(entry, **arguments)` returns its own call, or a call and a gather."""
    entry = _entries[name]
    if not harness:
        return Prepared(lambda: entry(*arguments.values()))
    made = runpy.run_path(harness)["prepare"](entry, **arguments)
    return Prepared(*made) if isinstance(made, tuple) else Prepared(made)


def prepare(name: str, arguments: dict[str, Any], harness: str | None) -> Callable[[], Any]:
    """The whole of a graded call."""
    call, gather = staged(name, arguments, harness)
    return lambda: gather(call())


def hand_over(arguments: dict[str, Any], language: str, on_device: bool) -> dict[str, Any]:
    return {
        name: to_library(it, language, on_device=on_device) if isinstance(it, np.ndarray) else it
        for name, it in arguments.items()
    }


def collect(returned: Any, given: dict[str, Any], outputs: list[str]) -> dict[str, Any]:
    """Each result as its values and whether it was on the device, or as the name of its type."""
    results = {name: given[name] for name in outputs}
    results = results or (dict(returned) if isinstance(returned, Mapping) else {RESULT: returned})
    return {str(name): _described(it) for name, it in results.items()}


def _described(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind == "U" and not value.ndim:
        value = value.item()  # as np.where gives for two strings
    return (str(value), False) if isinstance(value, str) else to_numpy(value) or _kind_of(value)


def _kind_of(value: object) -> str:
    """PyTorch names such a pair's type after the operation, and "a min" would explain nothing."""
    is_pair = isinstance(value, tuple) and hasattr(value, "values") and hasattr(value, "indices")
    return "pair of .values and .indices" if is_pair else type(value).__name__


def run_case(
    language: str,
    arguments: dict[str, Any],
    outputs: list[str],
    on_device: bool,
    harness: str | None,
    memory_cap: int | None,
    unoptimized: bool,
    offsets: dict[str, int] | None = None,
) -> dict[str, Any]:
    device = current_device()
    if language == "cuda":
        compiler = importlib.import_module("gpulearn.frontends.cupy.compiler")
        compiler.settings.unoptimized = unoptimized
    gc.collect()
    reported.clear()
    device.watch(reported.append)
    with learners_code():  # the memory that it still holds may leave no room
        given = hand_over(arguments, language, on_device)
        for name, offset in (offsets or {}).items():
            given[name] = to_slice(arguments[name], offset, language)
        call, gather = staged("answer", given, harness)
    device.counters.clear()
    with learners_code():
        with metering.metered(memory_cap):
            returned = call()
        inputs = {name: to_numpy(it) for name, it in given.items() if name not in outputs}
        gathered = gather(returned)
        with metering.deferred_work_metered():
            results = collect(gathered, given, outputs)
        named = gathered if isinstance(gathered, Mapping) else {RESULT: gathered}
        return {
            "results": results,
            # Their values alone would pass for Python numbers.
            "host_tensors": {
                str(name): True for name, value in named.items() if getattr(value, "is_cpu", False)
            },
            "findings": [finding.to_json() for finding in reported],
            "inputs": inputs,
        }
