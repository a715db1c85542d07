"""Measures a lesson's numbers on the reader's GPU, or else reads them from the record."""

from __future__ import annotations

import datetime
import gc
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from gpulearn.device.detection import FEATURES, Gpu, check_feature
from gpulearn.diagnostics.exceptions import is_out_of_memory
from gpulearn.findings import UsageError
from gpulearn.timing import record
from gpulearn.timing.clock import Calls, device_times, exclusive_gpu, wall_times
from gpulearn.timing.record import LessonTiming, Measurement
from gpulearn.timing.tools import NoToolError
from gpulearn.timing.traces import NoTraceError

CLOCKS = {"host": wall_times, "device": device_times}
Recorded = TypeVar("Recorded", LessonTiming, Measurement)


class _Unrecorded(dict[str, Any]):
    """Stands for numbers that nobody has measured. Reading it raises `UsageError`."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def _refuse(self, *arguments: object) -> NoReturn:
        raise UsageError(self._reason)

    __missing__ = __iter__ = items = values = keys = _refuse


def if_able(gpu: Gpu | None, needs: str | None) -> Gpu | None:
    """Return the GPU if it has the feature. Otherwise say so, and return None."""
    check_feature(needs)
    if gpu and needs and not gpu.runs(None, needs):
        print(f"Your {gpu.name} has no {FEATURES[needs][0]}.")
        return None
    return gpu


def timed(name: str, prepare: Callable[[], Calls], clock: str, gpu: Gpu | None) -> LessonTiming:
    """Return times from the GPU, or else the recorded times."""
    if clock not in CLOCKS:
        raise UsageError(f"The clock is one of {', '.join(CLOCKS)}.")
    fresh = _measure_on(gpu, lambda: CLOCKS[clock](prepare()), LessonTiming, "lessons", name)
    return fresh or record.recorded_lesson(name) or _missing(LessonTiming, "Times", name)


def measured(name: str, function: Callable[[], Any], gpu: Gpu | None) -> Measurement:
    """Return a function's result on the GPU, or else the recorded result."""
    fresh = _measure_on(gpu, function, Measurement, "measurements", name)
    return fresh or record.recorded_measurement(name) or _missing(Measurement, "Figures", name)


def _missing(kind: type[Recorded], what: str, name: str) -> Recorded:
    print(reason := f"{what} can only be measured on a GPU, and none was recorded as {name!r}.")
    return kind("", "", _Unrecorded(reason))


def _measure_on(
    gpu: Gpu | None, measure: Callable[[], Any], kind: type[Recorded], section: str, name: str
) -> Recorded | None:
    """Measure on the GPU if possible. With `GPULEARN_RECORD=FILE`, add the entry to that record."""
    if gpu is None:
        return None
    try:
        with exclusive_gpu():
            entry = kind(gpu.name, datetime.date.today().isoformat(), _as_recorded(measure()))
            if path := os.environ.get("GPULEARN_RECORD"):
                record.add_to_record(Path(path), section, {name: entry})
            return entry
    except (NoTraceError, NoToolError) as error:
        print(error)
        return None
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        print(f"Your {gpu.name} has too little free memory for this.")
        return None
    finally:
        _release_memory()


def _as_recorded(values: Any) -> Any:
    """Return the values as the record would, with JSON's types: keys become strings."""
    try:
        return json.loads(json.dumps(values, default=lambda value: value.tolist()))
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(
            f"A measurement must be numbers, text, lists or dicts ({error})."
        ) from None


def _release_memory() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
