"""What `emulate` asks of its child, besides running the code. These functions run there."""

from __future__ import annotations

from typing import Any

from gpulearn.device.emulated import current_device
from gpulearn.device.memory_timeline import Recorder
from gpulearn.findings import Finding

_recorders: list[Recorder] = []
_races: list[Finding] = []


def watch_memory() -> None:
    _recorders.append(Recorder(current_device()))


def memory_timeline() -> dict[str, Any]:
    return _recorders.pop().finish().to_json()


def watch_streams() -> None:
    current_device().watch(_races.append)


def stream_order() -> dict[str, Any]:
    schedule = current_device().schedule
    assert schedule is not None
    return schedule.order.to_json() | {"findings": [race.to_json() for race in _races]}


def host_counters() -> dict[str, int]:
    return {**current_device().counters, "peak_memory_bytes": current_device().peak_bytes}
