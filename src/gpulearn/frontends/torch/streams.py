"""Emulates streams and events.

Work runs as it is queued, so a wait is only recorded in the schedule.
"""

from __future__ import annotations

import threading
import time
from typing import Any

import torch

from gpulearn.device.emulated import current_device, warn_about_times
from gpulearn.frontends.torch.placement import GPU, names_gpu
from gpulearn.sanitizer.streams import DEFAULT, HOST, Clock, new_stream


class Event:
    """The emulated `torch.cuda.Event`."""

    def __init__(
        self,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> None:
        self.enable_timing = enable_timing
        self.device: torch.device | None = None
        self._recorded_at: float | None = None
        self._clock: Clock = {}  # a wait for an event that was never recorded is no wait

    def record(self, stream: Stream | None = None) -> None:
        """Mark the work that has been queued on a stream so far."""
        self.device = GPU
        self._recorded_at = time.perf_counter()
        self._clock = current_device().stream_clock((stream or current_stream()).stream_id)

    def wait(self, stream: Stream | None = None) -> None:
        """Make a stream wait for the event."""
        current_device().wait((stream or current_stream()).stream_id, self._clock)

    def query(self) -> bool:
        """Return True: the work is always complete."""
        current_device().wait(HOST, self._clock)  # the host now knows as much as if it had waited
        return True

    def synchronize(self) -> None:
        """Make the host wait for the event."""
        current_device().count_sync(self._clock)

    def elapsed_time(self, end_event: Event) -> float:
        """Return the milliseconds that the host spent between the two records."""
        if not (self.enable_timing and end_event.enable_timing):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._recorded_at is None or end_event._recorded_at is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        warn_about_times()
        return (end_event._recorded_at - self._recorded_at) * 1e3


class Stream:
    """The emulated `torch.cuda.Stream`."""

    device = GPU
    device_index = 0

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        if device is not None and not names_gpu(device):
            raise ValueError(f"Expected a cuda device, but got: {device}")
        self.priority = priority
        self.stream_id = self.cuda_stream = new_stream(blocking=False)
        self._outer: list[Stream] = []

    @staticmethod
    def priority_range() -> tuple[int, int]:
        """Return the lowest and the highest priority."""
        return 0, -3

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def wait_event(self, event: Event) -> None:
        """Make later work on this stream wait for an event."""
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        """Make later work on this stream wait for what another has queued."""
        self.wait_event(stream.record_event())

    def record_event(self, event: Event | None = None) -> Event:
        """Record an event on this stream, and return it."""
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        """Return True: the work is always complete."""
        return self.record_event().query()

    def is_capturing(self) -> bool:
        """Return whether a graph capture is in progress."""
        return bool(torch.cuda.is_current_stream_capturing())

    def synchronize(self) -> None:
        """Make the host wait for this stream."""
        current_device().sync_stream(self.stream_id)

    def __enter__(self) -> Stream:
        self._outer.append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *exception: object) -> None:
        set_stream(self._outer.pop())

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


DEFAULT_STREAM = Stream()
DEFAULT_STREAM.stream_id = DEFAULT_STREAM.cuda_stream = DEFAULT


class _Selection(threading.local):
    stream = DEFAULT_STREAM


_selection = _Selection()


def current_stream(device: Any = None) -> Stream:
    """Return this thread's current stream."""
    return _selection.stream


def set_stream(stream: Stream | None) -> None:
    """Set this thread's current stream."""
    if stream is not None:
        _selection.stream = stream


class ExternalStream(Stream):
    """A stream that another library created, given by its handle."""

    def __init__(self, stream_ptr: int, device: Any = None) -> None:
        super().__init__(device)
        self.stream_id = self.cuda_stream = stream_ptr


def _for_any_device(real: Any, emulated: type) -> type:
    """Make a `torch.Stream` or `torch.Event` that is emulated unless it names another device."""

    class Either(type):
        def __call__(cls, *args: Any, **options: Any) -> Any:
            device = args[0] if args else options.get("device")
            if cls is not either or "stream_id" in options or not names_gpu(device or GPU):
                return super().__call__(*args, **options)
            options.pop("device", None)
            return emulated(**options)

        def __instancecheck__(cls, value: object) -> bool:
            if cls is either:
                return isinstance(value, real | emulated)
            return super().__instancecheck__(value)

        def __subclasscheck__(cls, other: type) -> bool:
            if cls is either:
                return issubclass(other, real | emulated)
            return super().__subclasscheck__(other)

    either = Either(real.__name__, (real,), {"__module__": "torch"})
    return either


def install() -> None:
    """Replace PyTorch's stream and event classes and functions."""
    for module in (torch.cuda, torch.cuda.streams):
        module.Stream, module.Event, module.ExternalStream = Stream, Event, ExternalStream
    torch.Stream = _for_any_device(torch.Stream, Stream)
    torch.Event = _for_any_device(torch.Event, Event)
    torch.cuda.current_stream, torch.cuda.set_stream = current_stream, set_stream
    torch._C._accelerator_getStream, torch._C._accelerator_setStream = current_stream, set_stream
    torch.cuda.default_stream = lambda device=None: DEFAULT_STREAM
    torch._C._cuda_getCurrentRawStream = lambda index: current_stream().cuda_stream
