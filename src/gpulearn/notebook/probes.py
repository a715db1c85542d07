"""Collects what `emulate` needs besides the launches. These functions run in its child process."""

from __future__ import annotations

from typing import Any

from gpulearn.device.emulated import current_device
from gpulearn.device.memory_timeline import TimelineRecorder
from gpulearn.findings import Finding

_recorders: list[TimelineRecorder] = []
_races: list[Finding] = []


def watch_memory() -> None:
    """Start recording the device's allocations and frees."""
    _recorders.append(TimelineRecorder(current_device()))


def memory_timeline() -> dict[str, Any]:
    """Stop recording allocations, and return their timeline as JSON."""
    return _recorders.pop().finish().to_json()


def watch_streams() -> None:
    """Start checking for races between streams."""
    current_device().watch(_races.append)


def stream_order() -> dict[str, Any]:
    """Return the order of the work on each stream, and the races found, as JSON."""
    schedule = current_device().schedule
    assert schedule is not None
    return schedule.order.to_json() | {"findings": [race.to_json() for race in _races]}


def host_counters() -> dict[str, int]:
    """Return the counts of copies, syncs and library operations, and the peak memory."""
    return {**current_device().counters, "peak_memory_bytes": current_device().peak_bytes}
