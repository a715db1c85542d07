"""The driver's memory calls: device, pinned, mapped and managed arrays, and copies between them."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver as binding
from numba.cuda.cudadrv import driver as numba_driver

from gpulearn.emulator.memory import Allocation, Bytes, poisoned
from gpulearn.frontends import pinned_memory, queues
from gpulearn.frontends.device import TOTAL_MEMORY, current_device
from gpulearn.frontends.failures import no_room, with_finding

_owned: dict[int, Allocation] = {}  # by device address
_locked: dict[int, Bytes] = {}  # page-locked host memory, by host address
_mapped: dict[int, Allocation] = {}  # the part of that which kernels can reach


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
        raise with_finding(_error("cuMemAlloc", "OUT_OF_MEMORY"), no_room(size))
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
        queues.queue_memcpy(int(target), int(source), size, _handle(stream), "numba")


def _download(target: Any, source: Any, size: int, stream: Any = None) -> None:
    if size:
        _host(target, size)[:] = _device(source, size, "cuMemcpyDtoH")
        current_device().count_download(size, blocking=stream is None)
        queues.queue_memcpy(int(target), int(source), size, _handle(stream), "numba")


def _copy(target: Any, source: Any, size: int, stream: Any = None) -> None:
    if size:
        _device(target, size, "cuMemcpyDtoD")[:] = _device(source, size, "cuMemcpyDtoD")
        queues.queue_memcpy(int(target), int(source), size, _handle(stream), "numba")


def _fill(target: Any, byte: int, size: int, stream: Any = None) -> None:
    if size:
        _device(target, size, "cuMemsetD8")[:] = byte
        queues.queue_memset(int(target), size, _handle(stream), "numba")


def _extent(pointer: Any) -> tuple[int, int]:
    allocation = current_device().memory.find(int(pointer))
    if allocation is None:
        raise _error("cuMemGetAddressRange", "NOT_FOUND")
    return allocation.address, allocation.data.size


CALLS: dict[str, Callable[..., Any]] = {
    "cuMemGetInfo": lambda: (current_device().free_bytes, TOTAL_MEMORY),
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
    """On a card, managed memory has one address for both sides. Here the host needs its own."""

    def initialize(memory: Any, context: Any, pointer: Any, *rest: Any, **options: Any) -> None:
        original(memory, context, pointer, *rest, **options)
        memory._bufptr_ = _owned[int(pointer)].data.ctypes.data

    return initialize


def install() -> None:
    managed = numba_driver.ManagedMemory
    managed.__init__ = _with_host_address(managed.__init__)
