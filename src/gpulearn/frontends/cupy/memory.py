"""Implements `cupy.cuda`'s raw memory, on the device and pinned: pointers, copies and pools."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpulearn.device import pinned_memory, pointers, streams
from gpulearn.device.emulated import GRANULE, current_device, current_target, round_up
from gpulearn.device.oom import with_snapshot
from gpulearn.diagnostics.exceptions import bad_argument
from gpulearn.emulator.memory import Allocation
from gpulearn.findings import KernelError
from gpulearn.frontends.cupy.stream_order import stream_of


class OutOfMemoryError(MemoryError):
    """Raised when the device or a pool has no room, under CuPy's name."""


class BaseMemory:
    """A range of device memory."""

    ptr: int
    size: int
    device_id = 0
    device: ClassVar[object]

    def __int__(self) -> int:
        return self.ptr


class UnownedMemory(BaseMemory):
    """Device memory that another object keeps alive."""

    def __init__(self, ptr: int, size: int, owner: object, device_id: int = -1) -> None:
        self.ptr, self.size, self._owner = int(ptr), size, owner


class Memory(BaseMemory):
    """A device allocation."""

    def __init__(self, size: int) -> None:
        allocation = current_device().allocate(size)
        if allocation is None:
            text = f"Out of memory allocating {size:,} bytes"
            raise with_snapshot(OutOfMemoryError(text), current_device().oom_snapshot(size))
        self.allocation, self.size = allocation, size
        self.ptr = allocation.address if size else 0


def _address(pointer: Any) -> int:
    return (pointer.value or 0) if isinstance(pointer, ctypes.c_void_p) else int(pointer)


def bytes_at(pointer: Any, size: int, *, on_device: bool | None = None) -> np.ndarray:
    """Return the bytes at a host or device address. `on_device` says which it must be."""
    address = _address(pointer)
    if size == 0:
        return np.empty(0, np.uint8)
    is_on_device = pointers.allocation_at(address) is not None
    if on_device not in (None, is_on_device) or not address:
        side = "host" if on_device is False else "device"
        hint = "Check the direction of the copy, and that the array is still alive."
        raise KernelError(bad_argument(f"{address:#x} is not an address in {side} memory", hint))
    if not is_on_device:
        return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)), (size,))
    try:
        return current_device().bytes_at(address, size)
    except ValueError as error:
        raise KernelError(bad_argument(str(error), "The size counts bytes.")) from None


def copy(
    target: Any,
    source: Any,
    size: int,
    to_device: bool | None = None,
    from_device: bool | None = None,
    *,
    stream: int | None = None,
) -> None:
    """Copy bytes. With no stream, the copy is synchronous."""
    bytes_at(target, size, on_device=to_device)[:] = bytes_at(source, size, on_device=from_device)
    sides = [pointers.allocation_at(_address(pointer)) is not None for pointer in (source, target)]
    if sides == [False, True]:
        current_device().count_upload(size)
    elif sides == [True, False]:
        current_device().count_download(size, blocking=stream is None)
    streams.queue_memcpy(_address(target), _address(source), size, stream, "cuda")


def fill(target: Any, value: int, size: int, stream: int | None = None) -> None:
    """Set each byte of a range of device memory."""
    bytes_at(target, size, on_device=True)[:] = value & 0xFF
    streams.queue_memset(_address(target), size, stream, "cuda")


class MemoryPointer:
    """An address in device memory, which keeps its allocation alive."""

    device_id = 0
    device: ClassVar[object]

    def __init__(self, mem: BaseMemory, offset: int) -> None:
        self.mem, self.ptr = mem, mem.ptr + offset

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, offset: int) -> MemoryPointer:
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    __radd__ = __add__

    def __sub__(self, offset: int) -> MemoryPointer:
        return self + -offset

    def __repr__(self) -> str:
        return f"<MemoryPointer {self.ptr:#x} device=0>"

    # The calls without a stream use the default stream, whichever stream is current.
    def memset(self, value: int, size: int) -> None:
        fill(self, value, size)

    def copy_from(self, mem: Any, size: int) -> None:
        copy(self, mem, size, True)

    def copy_from_device(self, src: MemoryPointer, size: int) -> None:
        copy(self, src, size, True, True)

    def copy_from_host(self, mem: Any, size: int) -> None:
        copy(self, mem, size, True, False)

    def copy_to_host(self, mem: Any, size: int) -> None:
        copy(mem, self, size, False, True)

    def memset_async(self, value: int, size: int, stream: Any = None) -> None:
        fill(self, value, size, stream_of(stream))

    def copy_from_async(self, mem: Any, size: int, stream: Any = None) -> None:
        copy(self, mem, size, True, stream=stream_of(stream))

    def copy_from_device_async(self, src: MemoryPointer, size: int, stream: Any = None) -> None:
        copy(self, src, size, True, True, stream=stream_of(stream))

    def copy_from_host_async(self, mem: Any, size: int, stream: Any = None) -> None:
        copy(self, mem, size, True, False, stream=stream_of(stream))

    def copy_to_host_async(self, mem: Any, size: int, stream: Any = None) -> None:
        copy(mem, self, size, False, True, stream=stream_of(stream))


def malloc(size: int) -> MemoryPointer:
    """Allocate device memory outside any pool."""
    return MemoryPointer(Memory(size), 0)


class MemoryPool:
    """An ideal pool, with no fragments: it holds the most that was in use since it was freed."""

    def __init__(self, allocator: Any = None) -> None:
        self._used = self._total = self._limit = 0

    def malloc(self, size: int) -> MemoryPointer:
        rounded = round_up(size, GRANULE)
        if self._limit and self._used + rounded > self._limit:
            text = (
                f"Out of memory allocating {rounded:,} bytes (allocated so far: {self._used:,} "
                f"bytes, limit set to: {self._limit:,} bytes)."
            )
            snapshot = current_device().note_oom(rounded, self._limit)
            raise with_snapshot(OutOfMemoryError(text), snapshot)
        memory = Memory(size)
        self._count(rounded)
        weakref.finalize(memory.allocation, self._count, -rounded)
        return MemoryPointer(memory, 0)

    def _count(self, change: int) -> None:
        self._used += change
        self._total = max(self._total, self._used)

    def used_bytes(self) -> int:
        return self._used

    def total_bytes(self) -> int:
        return self._total

    def free_bytes(self) -> int:
        return self._total - self._used

    def n_free_blocks(self) -> int:
        return int(self._total > self._used)

    def free_all_blocks(self, stream: Any = None) -> None:
        self._total = self._used

    def get_limit(self) -> int:
        return self._limit

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        if (size is None) == (fraction is None):
            raise ValueError("size and fraction cannot be both specified, or both left out")
        self._limit = (
            int(fraction * current_target().memory_bytes) if fraction is not None else size or 0
        )


DEFAULT_POOL = MemoryPool()
Allocator = Callable[[int], MemoryPointer]


@dataclass
class _Choice:
    allocator: Allocator


_choice = _Choice(DEFAULT_POOL.malloc)


def alloc(size: int) -> MemoryPointer:
    """Allocate device memory with the current allocator."""
    return _choice.allocator(size)


def get_allocator() -> Allocator:
    """Return the current allocator."""
    return _choice.allocator


def set_allocator(allocator: Allocator | None = None) -> None:
    """Choose the allocator. None turns pooling off."""
    _choice.allocator = allocator or malloc


@contextlib.contextmanager
def using_allocator(allocator: Allocator | None = None) -> Iterator[None]:
    """Choose the allocator for a `with` block."""
    before = get_allocator()
    set_allocator(allocator)
    try:
        yield
    finally:
        set_allocator(before)


class PinnedMemoryPointer(bytearray):
    """Pinned memory: bytes on the host that a kernel can reach too."""

    _all: ClassVar[weakref.WeakValueDictionary[int, Allocation]] = weakref.WeakValueDictionary()

    def __init__(self, size: int) -> None:
        super().__init__(round_up(size, GRANULE))
        self.ptr = ctypes.addressof((ctypes.c_uint8 * len(self)).from_buffer(self))
        self._mapped = self._all[self.ptr] = current_device().memory.adopt(bytes_at(self.ptr, size))
        pinned_memory.pin(self.ptr, size)
        weakref.finalize(self._mapped, pinned_memory.unpin, self.ptr)

    def __int__(self) -> int:
        return self.ptr

    def size(self) -> int:
        return len(self)


def as_seen_by_kernels(address: int) -> int:
    """Return the device address of pinned memory, or any other address unchanged.

    A GPU uses one address for pinned memory on both sides. The emulator needs two.
    """
    for start, allocation in PinnedMemoryPointer._all.items():
        if 0 <= address - start < allocation.data.size:
            return allocation.address + address - start
    return address


class PinnedMemoryPool:
    """A pool that keeps nothing, since pinned memory is ordinary memory here."""

    def __init__(self, allocator: Any = None) -> None:
        self.malloc = PinnedMemoryPointer

    def n_free_blocks(self) -> int:
        return 0

    def free_all_blocks(self) -> None: ...


DEFAULT_PINNED_POOL = PinnedMemoryPool()
