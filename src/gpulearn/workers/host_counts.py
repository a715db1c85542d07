"""Reports the host's counts (copies, syncs, library operations, memory) as they happen."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

from gpulearn import user_code
from gpulearn.device.emulated import Device
from gpulearn.diagnostics import tampering

# A worker adds one that sends each entry to the grader. An entry has `counts` and the `place` in
# the answer that caused them, or a new `peak` of device memory.
listeners: list[Callable[[dict[str, Any]], None]] = []


def _report(**entry: Any) -> None:
    for listener in listeners:
        listener(entry)


@contextlib.contextmanager
def _listening(subscribers: list[Any], listener: Callable[..., None]) -> Iterator[None]:
    subscribers.append(listener)
    try:
        yield
    finally:
        if listener not in subscribers:
            raise tampering.violation("removed the grader's counting from the device")
        subscribers.remove(listener)


def counts(device: Device, *, answer_only: bool = False) -> contextlib.AbstractContextManager[None]:
    """Report each count. With `answer_only`, report only what the answer's own code causes."""

    def note(counted: Mapping[str, int]) -> None:
        places = user_code.in_answer()
        if places or not answer_only:
            _report(counts=dict(counted), place=asdict(places[0]) if places else None)

    return _listening(device.count_listeners, note)


def peaks(device: Device) -> contextlib.AbstractContextManager[None]:
    """Report the device memory in use, and then each new maximum."""
    in_use = peak = device.bytes_in_use

    def note(change: int, owner: object) -> None:
        nonlocal in_use, peak
        in_use += change
        if in_use > peak:
            _report(peak=(peak := in_use))

    _report(peak=peak)
    return _listening(device.memory_listeners, note)
