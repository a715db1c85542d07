"""The tasks that the grader gives a child process. They run there, beside the learner's code."""

from __future__ import annotations

import contextlib
import gc
import importlib
import runpy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from gpulearn.device import placeholders
from gpulearn.device.emulated import current_device
from gpulearn.device.interop import (
    dtype_named,
    empty_on_device,
    layout_of,
    to_library,
    to_numpy,
    to_tensor,
)
from gpulearn.diagnostics.exceptions import explain
from gpulearn.emulator.launch import Array
from gpulearn.emulator.memory import poisoned
from gpulearn.findings import Finding, Kind
from gpulearn.grading import metering
from gpulearn.grading.harness import reported
from gpulearn.grading.spec import RESULT
from gpulearn.workers import code
from gpulearn.workers.child import LearnerError
from gpulearn.workers.worker import Worker

# Hands an argument over as a slice of a longer array, so that its address is not aligned.


def to_slice(values: np.ndarray, offset: int, language: str) -> Any:
    """Return a contiguous copy on the device that starts `offset` elements into its allocation."""
    before = poisoned(offset * values.itemsize).view(values.dtype)
    whole = to_library(np.concatenate([before, values.ravel()]), language, on_device=True)
    return whole[offset:].reshape(values.shape)


# What the grader asks of a child. These functions run there, beside the learner's code.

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
        compiler = importlib.import_module("gpulearn.frontends.cupy.nvrtc")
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


# The child's side of a sampled case.

NEEDS_DATA = "the host code needs the arrays' data"


@dataclass(frozen=True)
class Reply:
    """Where the results lie, or else why the call ended: an `obstacle`, or what it `raised`.

    `fetch` is the slot and the bytes of a placeholder, if copying it to the host was the obstacle.
    """

    host: placeholders.HostSummary
    results: tuple[Array, ...]
    obstacle: str
    raised: Finding | None
    fetch: tuple[int, int] | None


def run_sampled_case(
    language: str,
    arguments: dict[str, Any],
    outputs: list[str],
    harness: str | None,
    on_device: bool,
) -> dict[str, Any]:
    """Call the answer, and return where its results lie. A large array arrives as a dict."""
    record = placeholders.activate()
    gc.collect()
    given = hand_over(arguments, language, on_device)
    for name, value in arguments.items():
        if isinstance(value, dict) and not on_device:
            zeros = np.zeros(value["shape"], dtype_named(value["dtype"]))  # no page is touched
            given[name] = to_tensor(zeros) if language == "triton" else zeros
        elif isinstance(value, dict):
            given[name] = empty_on_device(tuple(value["shape"]), value["dtype"], language)
        if name not in outputs and (layout := layout_of(name, given[name])):
            record.add_input(name, layout.address, value if isinstance(value, np.ndarray) else None)
    obstacle, raised, layouts = "", None, list[Array | None]()
    try:
        call, gather = staged("answer", given, harness)
        returned = gather(call())
    except placeholders.CannotFollow as error:
        obstacle = str(error)
    except Exception as error:
        raised = explain(error)
        if record.has_garbage or record.has_fetched_garbage or _is_out_of_memory(error):
            obstacle, raised = NEEDS_DATA, None
        elif raised.kind in (Kind.UNSUPPORTED, Kind.OUT_OF_MEMORY):
            obstacle, raised = raised.message, None
    else:
        named = returned if isinstance(returned, Mapping) else {RESULT: returned}
        results = {name: given[name] for name in outputs} or named
        layouts = [layout_of(str(name), value) for name, value in results.items()]
    if record.has_fetched_garbage:  # with the real values, it might have changed its results
        record.note_operation()
    reply = Reply(record.summary(), tuple(filter(None, layouts)), obstacle, raised, record.fetch)
    return asdict(reply)


def _is_out_of_memory(error: Exception) -> bool:
    """The host's memory, that is. PyTorch's allocator for it raises a plain `RuntimeError`."""
    return isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error)
