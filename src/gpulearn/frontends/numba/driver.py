"""Answers the CUDA driver calls that Numba makes, with the emulated device."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import threading
import time
import uuid
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from cuda.bindings import driver as binding
from numba import cuda
from numba.cuda import api
from numba.cuda.cudadrv import driver as numba_driver
from numba.cuda.cudadrv import runtime
from numba.cuda.memory_management import nrt

from gpulearn.device import pinned_memory, streams
from gpulearn.device.emulated import (
    current_device,
    current_target,
    driver_attributes,
    warn_about_times,
)
from gpulearn.diagnostics.exceptions import out_of_memory, unsupported, with_finding
from gpulearn.emulator.memory import Allocation, Bytes, poisoned
from gpulearn.sanitizer.streams import HOST, Clock, new_stream

_owned: dict[int, Allocation] = {}  # by device address
_locked: dict[int, Bytes] = {}  # page-locked host memory, by host address
_mapped: dict[int, Allocation] = {}  # the part of that which kernels can reach

_CONTEXT = binding.CUcontext(1)
_FEATURES = {  # attributes that only Numba asks for
    "ASYNC_ENGINE_COUNT": 3,
    **dict.fromkeys(("CAN_MAP_HOST_MEMORY", "CONCURRENT_MANAGED_ACCESS", "GPU_OVERLAP"), 1),
    "COOPERATIVE_LAUNCH": 1,
    **dict.fromkeys(("MULTI_GPU_BOARD", "ECC_ENABLED", "PCI_DOMAIN_ID"), 0),
}


def _error(call: str, reason: str) -> Exception:
    code = getattr(binding.CUresult, f"CUDA_ERROR_{reason}")
    return numba_driver.CudaAPIError(code, f"Call to {call} results in {code.name}")


def _host(pointer: Any, size: int) -> Bytes:
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(pointer)))


def _device(pointer: Any, size: int, call: str) -> Bytes:
    try:
        return current_device().bytes_at(int(pointer), size)
    except ValueError:
        raise _error(call, "INVALID_VALUE") from None


def _allocate(size: int, flags: int = 0) -> Any:
    allocation = current_device().allocate(size)
    if allocation is None:
        raise with_finding(_error("cuMemAlloc", "OUT_OF_MEMORY"), out_of_memory(size))
    _owned[allocation.address] = allocation
    return binding.CUdeviceptr(allocation.address)


def _allocate_locked(size: int, flags: int) -> int:
    data = poisoned(size)
    _locked[data.ctypes.data] = data
    pinned_memory.pin(data.ctypes.data, size)
    return data.ctypes.data


def _lock(pointer: int, size: int, flags: int) -> None:
    if pointer in _locked:
        raise _error("cuMemHostRegister", "HOST_MEMORY_ALREADY_REGISTERED")
    _locked[pointer] = _host(pointer, size)
    pinned_memory.pin(pointer, size)


def _unlock(pointer: int) -> None:
    _locked.pop(pointer, None)
    _mapped.pop(pointer, None)
    pinned_memory.unpin(int(pointer))


def _map(pointer: int, flags: int) -> Any:
    _mapped[pointer] = current_device().memory.adopt(_locked[pointer])
    return binding.CUdeviceptr(_mapped[pointer].address)


def _handle(stream: Any) -> int | None:
    return None if stream is None else int(stream)


def _upload(target: Any, source: Any, size: int, stream: Any = None) -> None:
    if size:
        _device(target, size, "cuMemcpyHtoD")[:] = _host(source, size)
        current_device().count_upload(size)
        streams.queue_memcpy(int(target), int(source), size, _handle(stream), "numba")


def _download(target: Any, source: Any, size: int, stream: Any = None) -> None:
    if size:
        _host(target, size)[:] = _device(source, size, "cuMemcpyDtoH")
        current_device().count_download(size, blocking=stream is None)
        streams.queue_memcpy(int(target), int(source), size, _handle(stream), "numba")


def _copy(target: Any, source: Any, size: int, stream: Any = None) -> None:
    if size:
        _device(target, size, "cuMemcpyDtoD")[:] = _device(source, size, "cuMemcpyDtoD")
        streams.queue_memcpy(int(target), int(source), size, _handle(stream), "numba")


def _fill(target: Any, byte: int, size: int, stream: Any = None) -> None:
    if size:
        _device(target, size, "cuMemsetD8")[:] = byte
        streams.queue_memset(int(target), size, _handle(stream), "numba")


def _extent(pointer: Any) -> tuple[int, int]:
    allocation = current_device().memory.find(int(pointer))
    if allocation is None:
        raise _error("cuMemGetAddressRange", "NOT_FOUND")
    return allocation.address, allocation.data.size


MEMORY_CALLS: dict[str, Callable[..., Any]] = {
    "cuMemGetInfo": lambda: (current_device().free_bytes, current_target().memory_bytes),
    **dict.fromkeys(("cuMemAlloc", "cuMemAllocManaged"), _allocate),
    "cuMemFree": lambda pointer: _owned.pop(int(pointer), None),
    "cuMemHostAlloc": _allocate_locked,
    "cuMemHostRegister": _lock,
    "cuMemHostGetDevicePointer": _map,
    **dict.fromkeys(("cuMemFreeHost", "cuMemHostUnregister"), _unlock),
    "cuMemGetAddressRange": _extent,
    "cuPointerGetAttribute": lambda attribute, pointer: pointer,
    **dict.fromkeys(("cuMemcpyHtoD", "cuMemcpyHtoDAsync"), _upload),
    **dict.fromkeys(("cuMemcpyDtoH", "cuMemcpyDtoHAsync"), _download),
    **dict.fromkeys(("cuMemcpyDtoD", "cuMemcpyDtoDAsync"), _copy),
    **dict.fromkeys(("cuMemsetD8", "cuMemsetD8Async"), _fill),
}


def _with_host_address(original: Callable[..., None]) -> Callable[..., None]:
    """Give managed memory a host address. On a GPU, both sides use one address."""

    def initialize(memory: Any, context: Any, pointer: Any, *rest: Any, **options: Any) -> None:
        original(memory, context, pointer, *rest, **options)
        memory._bufptr_ = _owned[int(pointer)].data.ctypes.data

    return initialize


def _install_managed_memory() -> None:
    """Make managed arrays readable from the host."""
    managed = numba_driver.ManagedMemory
    managed.__init__ = _with_host_address(managed.__init__)


_events: dict[int, float] = {}
_event_clocks: dict[int, Clock] = {}  # how far its stream had got when each event was recorded
_untimed: set[int] = set()
_handles = itertools.count(1)  # of events


class _Contexts(threading.local):
    """A thread's stack of contexts. There is only one context, so the depth is enough."""

    depth = 0

    def current(self) -> Any:
        return _CONTEXT if self.depth else binding.CUcontext(0)

    def make_current(self) -> None:
        self.depth = max(self.depth, 1)

    def push(self, context: Any) -> None:
        self.depth += 1

    def pop(self) -> Any:
        top, self.depth = self.current(), max(self.depth - 1, 0)
        return top


_contexts = _Contexts()


def _attribute(code: Any, device: int) -> int:
    name = code.name.removeprefix("CU_DEVICE_ATTRIBUTE_")
    major, minor = current_target().arch.version
    known = driver_attributes(current_target()) | _FEATURES
    known.update(COMPUTE_CAPABILITY_MAJOR=major, COMPUTE_CAPABILITY_MINOR=minor)
    if name not in known:
        raise unsupported(f"the device attribute {name}")
    return known[name]


def _version() -> int:
    """Return the installed toolkit's version: the emulator reads whatever its compilers write."""
    major, minor = runtime.get_version()
    return 1000 * major + 10 * minor


def _create_event(flags: int) -> Any:
    handle = next(_handles)
    if flags & binding.CUevent_flags.CU_EVENT_DISABLE_TIMING:
        _untimed.add(handle)
    return binding.CUevent(handle)


def _create_stream(flags: int) -> Any:
    is_blocking = not flags & binding.CUstream_flags.CU_STREAM_NON_BLOCKING
    return binding.CUstream(new_stream(blocking=is_blocking))


def _record(event: Any, stream: Any) -> None:
    _events[int(event)] = time.perf_counter()
    _event_clocks[int(event)] = current_device().stream_clock(int(stream))


def _clock_of(event: Any) -> Clock:
    """Return an event's clock. A wait for an event that was never recorded is no wait."""
    return _event_clocks.get(int(event), {})


def _destroy_event(event: int) -> None:
    _event_clocks.pop(event, None)
    _events.pop(event, None)
    _untimed.discard(event)


def _elapsed(start: int, end: int) -> float:
    if any(event in _untimed or event not in _events for event in (start, end)):
        code = binding.CUresult.CUDA_ERROR_INVALID_HANDLE
        raise numba_driver.CudaAPIError(code, f"Call to cuEventElapsedTime results in {code.name}")
    warn_about_times()
    return (_events[end] - _events[start]) * 1000


def _call_back(stream: Any, callback: Callable[..., Any], arg: Any = None) -> None:
    """Run a stream callback at once. As on a GPU, an error in it is only a warning."""
    streams.host_waits(int(stream))
    try:
        callback(stream, 0, arg)
    except Exception as error:
        warnings.warn(f"Exception in stream callback: {error}", stacklevel=2)


def _nothing(*arguments: Any) -> None:
    """Do nothing: work runs in order, as it is issued, and no profiler is attached."""


CALLS: dict[str, Callable[..., Any]] = {
    **MEMORY_CALLS,
    "cuDriverGetVersion": _version,
    "cuDeviceGetCount": lambda: 1,
    "cuDeviceGetAttribute": _attribute,
    "cuCtxGetCurrent": _contexts.current,
    "cuCtxPushCurrent": _contexts.push,
    "cuCtxPopCurrent": _contexts.pop,
    "cuCtxGetDevice": lambda: 0,
    "cuStreamCreate": _create_stream,
    "cuEventCreate": _create_event,
    "cuEventRecord": _record,
    "cuEventDestroy": _destroy_event,
    "cuEventElapsedTime": _elapsed,
    "cuCtxSynchronize": lambda *context: current_device().count_sync(),
    "cuStreamSynchronize": lambda stream: current_device().sync_stream(int(stream)),
    "cuEventSynchronize": lambda event: current_device().count_sync(_clock_of(event)),
    "cuEventQuery": lambda event: current_device().wait(HOST, _clock_of(event)),
    "cuStreamWaitEvent": lambda stream, event, flags: current_device().wait(
        int(stream), _clock_of(event)
    ),
    "cuStreamDestroy": _nothing,
    **dict.fromkeys(("cuDevicePrimaryCtxRelease", "cuDevicePrimaryCtxReset"), _nothing),
    **dict.fromkeys(("cuProfilerStart", "cuProfilerStop"), _nothing),
}


def _find_call(driver: Any, name: str) -> Callable[..., Any]:
    if not name.startswith("cu"):
        raise AttributeError(name)
    if name not in CALLS:
        raise unsupported(f"the driver call {name}")

    @functools.wraps(CALLS[name])
    def call(*arguments: Any) -> Any:
        if current_device().is_watched:  # grading forks its own children from a warm parent
            driver.pid = driver.pid or os.getpid()
            driver._detect_fork()
        return CALLS[name](*arguments)

    return call


def _open_device(number: int) -> SimpleNamespace:
    return SimpleNamespace(
        device_id=number,
        compute_capability=current_target().arch.version,
        name=current_target().device_name,
        uuid=uuid.UUID(int=0),
        set_current=_contexts.make_current,
        context=SimpleNamespace(handle=_CONTEXT, _handle=_CONTEXT),
    )


def _checked_stream(stream: Any) -> Any:
    if stream and not isinstance(stream, numba_driver.Stream):
        raise TypeError(f"Expected a Stream object or 0, got {type(stream).__name__}")
    return stream or numba_driver.Stream(binding.CUstream(0))


def install() -> None:
    """Replace Numba's calls to the driver."""
    driver = numba_driver.driver
    numba_driver._logger = numba_driver.make_logger()
    driver.is_initialized, driver.initialization_error = True, None
    numba_driver.Driver._cuda_python_wrap_fn = _find_call
    numba_driver.ExperimentalDevice = _open_device
    numba_driver._to_core_stream = nrt._to_core_stream = _checked_stream
    numba_driver.Stream.add_callback = _call_back
    # cuda.core, which drives NVRTC and the linker for Numba, asks the driver this one question.
    binding.cuDriverGetVersion = lambda: (binding.CUresult.CUDA_SUCCESS, _version())
    _install_managed_memory()
    allocate = api.pinned_array
    cuda.pinned_array = api.pinned_array = functools.wraps(allocate)(
        lambda *arguments, **options: pinned_memory.watched(allocate(*arguments, **options))
    )
