"""Pinned memory: bytes on the host that a kernel can reach too."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any, ClassVar

from gpulearn.emulator.memory import Allocation
from gpulearn.frontends import pinned_memory
from gpulearn.frontends.cupy.memory import bytes_at
from gpulearn.frontends.device import GRANULE, current_device, round_up


class PinnedMemoryPointer(bytearray):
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
    """A card uses one address for pinned memory on both sides. The emulator needs two."""
    for start, allocation in PinnedMemoryPointer._all.items():
        if 0 <= address - start < allocation.data.size:
            return allocation.address + address - start
    return address


class PinnedMemoryPool:
    """Pinned bytes are ordinary bytes here, so there are none to keep."""

    def __init__(self, allocator: Any = None) -> None:
        self.malloc = PinnedMemoryPointer

    def n_free_blocks(self) -> int:
        return 0

    def free_all_blocks(self) -> None: ...


DEFAULT_PINNED_POOL = PinnedMemoryPool()
