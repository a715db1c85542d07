"""The CUDA driver calls that Numba makes, answered by the emulated device."""

from __future__ import annotations

import ctypes
import itertools
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from cuda.bindings import driver as binding
from numba.cuda.cudadrv import driver as numba_driver

from gpulearn.emulator.memory import Allocation
from gpulearn.frontends import device as card
from gpulearn.frontends.device import current_device
from gpulearn.frontends.failures import unsupported

_CONTEXT = binding.CUcontext(1)
_owned: dict[int, Allocation] = {}
_pinned: dict[int, np.ndarray] = {}
_events: dict[int, float] = {}
_handles = itertools.count(16)  # lower numbers are the default streams


def _host(pointer: Any, size: int) -> np.ndarray:
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(pointer)))


def _allocate(size: int) -> Any:
    allocation = current_device().allocate(size)
    if allocation is None:
        code = binding.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        raise numba_driver.CudaAPIError(code, f"Call to cuMemAlloc results in {code.name}")
    _owned[allocation.address] = allocation
    return binding.CUdeviceptr(allocation.address)


def _allocate_pinned(size: int, flags: int) -> int:
    buffer = np.empty(size, np.uint8)
    _pinned[buffer.ctypes.data] = buffer
    return buffer.ctypes.data


def _upload(target: Any, source: Any, size: int, stream: Any = None) -> None:
    if size:
        current_device().bytes_at(int(target), size)[:] = _host(source, size)
        current_device().count_upload(size)


def _download(target: Any, source: Any, size: int, stream: Any = None) -> None:
    if size:
        _host(target, size)[:] = current_device().bytes_at(int(source), size)
        current_device().count_download(size, blocking=stream is None)


def _copy(target: Any, source: Any, size: int, stream: Any = None) -> None:
    if size:
        device = current_device()
        device.bytes_at(int(target), size)[:] = device.bytes_at(int(source), size)


def _fill(target: Any, byte: int, size: int, stream: Any = None) -> None:
    if size:
        current_device().bytes_at(int(target), size)[:] = byte


def _extent(pointer: Any) -> tuple[int, int]:
    allocation = current_device().memory.find(int(pointer))
    if allocation is None:
        raise ValueError(f"{int(pointer):#x} is not a device address")
    return allocation.address, allocation.data.size


def _attribute(code: Any, device: int) -> int:
    name = code.name.removeprefix("CU_DEVICE_ATTRIBUTE_")
    if name not in card.ATTRIBUTES:
        raise unsupported(f"the device attribute {name}")
    return card.ATTRIBUTES[name]


def _elapsed(start: Any, end: Any) -> float:
    card.warn_about_times()
    return (_events[int(end)] - _events[int(start)]) * 1000


def _nothing(*arguments: Any) -> None:
    """Work runs in order, as it is issued, and there is one context."""


CALLS: dict[str, Callable[..., Any]] = {
    "cuDeviceGetCount": lambda: 1,
    "cuDeviceGetAttribute": _attribute,
    "cuCtxGetCurrent": lambda: _CONTEXT,
    "cuCtxGetDevice": lambda: 0,
    "cuMemGetInfo": lambda: (current_device().free_bytes, card.TOTAL_MEMORY),
    "cuMemAlloc": _allocate,
    "cuMemFree": lambda pointer: _owned.pop(int(pointer), None),
    "cuMemHostAlloc": _allocate_pinned,
    "cuMemFreeHost": lambda pointer: _pinned.pop(int(pointer), None),
    "cuMemGetAddressRange": _extent,
    "cuPointerGetAttribute": lambda attribute, pointer: pointer,
    **dict.fromkeys(("cuMemcpyHtoD", "cuMemcpyHtoDAsync"), _upload),
    **dict.fromkeys(("cuMemcpyDtoH", "cuMemcpyDtoHAsync"), _download),
    **dict.fromkeys(("cuMemcpyDtoD", "cuMemcpyDtoDAsync"), _copy),
    **dict.fromkeys(("cuMemsetD8", "cuMemsetD8Async"), _fill),
    "cuStreamCreate": lambda flags: binding.CUstream(next(_handles)),
    "cuEventCreate": lambda flags: binding.CUevent(next(_handles)),
    "cuEventRecord": lambda event, stream: _events.update({int(event): time.perf_counter()}),
    "cuEventDestroy": lambda event: _events.pop(int(event), None),
    "cuEventElapsedTime": _elapsed,
    **dict.fromkeys(
        ("cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize"),
        lambda *handle: current_device().count_sync(),
    ),
    **dict.fromkeys(("cuCtxPushCurrent", "cuMemHostRegister", "cuMemHostUnregister"), _nothing),
    **dict.fromkeys(("cuStreamDestroy", "cuStreamWaitEvent", "cuEventQuery"), _nothing),
    **dict.fromkeys(("cuDevicePrimaryCtxRelease", "cuDevicePrimaryCtxReset"), _nothing),
    "cuCtxPopCurrent": lambda: _CONTEXT,
}


def _find_call(driver: Any, name: str) -> Callable[..., Any]:
    if not name.startswith("cu"):
        raise AttributeError(name)
    if name not in CALLS:
        raise unsupported(f"the driver call {name}")
    return CALLS[name]


def _open_device(number: int) -> SimpleNamespace:
    return SimpleNamespace(
        device_id=number,
        compute_capability=card.COMPUTE_CAPABILITY,
        name=card.NAME,
        uuid="emulator",
        set_current=_nothing,
        context=SimpleNamespace(handle=_CONTEXT, _handle=_CONTEXT),
    )


def install() -> None:
    driver = numba_driver.driver
    numba_driver._logger = numba_driver.make_logger()
    driver.is_initialized, driver.initialization_error = True, None
    numba_driver.Driver._cuda_python_wrap_fn = _find_call
    numba_driver.Driver.pop_active_context = _nothing
    numba_driver.ExperimentalDevice = _open_device
    numba_driver._to_core_stream = lambda stream: stream
