"""Implements CuPy's device, streams and events. Work is done at once, so a wait is only noted."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any, Self

from gpulearn.device import streams
from gpulearn.device.emulated import current_device, current_target, warn_about_times
from gpulearn.frontends.cupy import runtime
from gpulearn.frontends.cupy.missing import Partial
from gpulearn.sanitizer.streams import DEFAULT, HOST, PER_THREAD, Clock, new_stream


class Device(Partial):
    """The one emulated device."""

    _lacking = r"\w+_handle from_pci_bus_id pci_bus_id"
    compute_capability = property(lambda self: str(current_target().capability))

    def __init__(self, device: Any = None) -> None:
        self.id = int(device or 0)

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other.id == self.id

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"

    def use(self) -> Self:
        runtime.set_device(self.id)
        return self

    __enter__ = use

    def __exit__(self, *exception: object) -> None: ...

    def synchronize(self) -> None:
        current_device().count_sync()

    @property
    def attributes(self) -> dict[str, int]:
        return runtime.attributes()

    @property
    def mem_info(self) -> tuple[int, int]:
        return runtime.memory_info()


class Event(Partial):
    """A point in a stream's work."""

    _lacking = "ptr"

    def __init__(
        self, block: bool = False, disable_timing: bool = False, interprocess: bool = False
    ) -> None:
        self._is_timed = not disable_timing
        self._time: float | None = None
        self._clock: Clock = {}  # a wait for an event that was never recorded is no wait

    @property
    def done(self) -> bool:
        current_device().wait(HOST, self._clock)  # the host now knows as much as if it had waited
        return True

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter() if self._is_timed else None
        self._clock = current_device().stream_clock((stream or get_current_stream()).ptr)

    def synchronize(self) -> None:
        current_device().count_sync(self._clock)


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    """Return the milliseconds that the host spent between two records."""
    if start_event._time is None or end_event._time is None:
        raise runtime.CUDARuntimeError(400)
    warn_about_times()
    return (end_event._time - start_event._time) * 1000


class Stream(Partial):
    """A queue of work, whose order the device's schedule checks."""

    _lacking = "begin_capture end_capture"
    null: Stream
    ptds: Stream
    device_id = 0

    def __init__(
        self,
        null: bool = False,
        non_blocking: bool = False,
        ptds: bool = False,
        priority: Any = None,
    ) -> None:
        self.ptr = (
            DEFAULT if null else PER_THREAD if ptds else new_stream(blocking=not non_blocking)
        )
        self.is_non_blocking, self.priority = non_blocking, priority or 0

    @classmethod
    def from_external(cls, stream: Any) -> Stream:
        return ExternalStream(stream.__cuda_stream__()[1])

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.ptr == self.ptr

    def __hash__(self) -> int:
        return self.ptr

    def __repr__(self) -> str:
        return f"<Stream {self.ptr} (device 0)>"

    def __enter__(self) -> Self:
        _selection.streams = (*_selection.streams, self)
        return self

    def __exit__(self, *exception: object) -> None:
        _selection.streams = _selection.streams[:-1]

    def use(self) -> Self:
        _selection.streams = (*_selection.streams[:-1], self)
        return self

    @property
    def done(self) -> bool:
        return self.record().done

    def synchronize(self) -> None:
        current_device().sync_stream(self.ptr)

    def record(self, event: Event | None = None) -> Event:
        event = event or Event(disable_timing=True)
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        current_device().wait(self.ptr, event._clock)

    def is_capturing(self) -> bool:
        return False

    def launch_host_func(self, callback: Callable[[Any], None], arg: Any) -> None:
        streams.host_waits(self.ptr)
        callback(arg)

    def add_callback(self, callback: Callable[[Stream, int, Any], None], arg: Any) -> None:
        streams.host_waits(self.ptr)
        callback(self, 0, arg)


class ExternalStream(Stream):
    """A stream that another library made."""

    def __init__(self, ptr: int, device_id: int = -1) -> None:
        super().__init__()
        self.ptr = ptr


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)


class _Selection(threading.local):
    streams: tuple[Stream, ...] = (Stream.null,)


_selection = _Selection()


def get_current_stream(device_id: int = -1) -> Stream:
    """Return this thread's current stream."""
    return _selection.streams[-1]
