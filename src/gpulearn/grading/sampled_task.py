"""The child's side of a sampled case."""

from __future__ import annotations

import gc
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gpulearn.emulator.launch import Array
from gpulearn.findings import Finding
from gpulearn.frontends import placeholders
from gpulearn.frontends.arrays import dtype_named, empty_on_device, layout_of, to_tensor
from gpulearn.frontends.failures import explain
from gpulearn.grading import tasks
from gpulearn.grading.spec import RESULT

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
    given = tasks.hand_over(arguments, language, on_device)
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
        call, gather = tasks.staged("answer", given, harness)
        returned = gather(call())
    except placeholders.CannotFollow as error:
        obstacle = str(error)
    except Exception as error:
        raised = explain(error)
        if record.has_garbage or record.has_fetched_garbage or _is_out_of_memory(error):
            obstacle, raised = NEEDS_DATA, None
        elif raised.kind in ("unsupported", "out-of-memory"):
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
