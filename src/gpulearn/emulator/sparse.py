"""Sparse byte arrays: they span gigabytes of addresses, and use memory only where touched."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import tempfile
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

SPARSE_BYTES = 256 << 20  # from this size on, nothing may scan or copy an allocation as a whole
PAGE_BITS = 12

_PROT_NONE, _MAP_FIXED = 0, 0x10  # the same on Linux and macOS; the mmap module omits them
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


def _map(address: int | None, size: int, protection: int, flags: int, descriptor: int) -> int:
    start: int = _libc.mmap(address, size, protection, flags, descriptor, 0)
    if start == -1:
        raise MemoryError(f"cannot map {size:,} bytes: {os.strerror(ctypes.get_errno())}")
    return start


def reserved(size: int) -> NDArray[np.uint8]:
    """Return addresses with no memory behind them. Reading or writing one ends the process."""
    start = _map(None, size, _PROT_NONE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
    buffer = (ctypes.c_uint8 * size).from_address(start)
    weakref.finalize(buffer, _libc.munmap, start, size).atexit = False
    return np.frombuffer(memoryview(buffer), np.uint8)


def repeated(tile: NDArray[np.uint8], size: int, *, writable: bool) -> NDArray[np.uint8]:
    """Return `tile`, a whole number of pages, repeated. A page is copied when it is written."""
    data = reserved(size)
    protection = mmap.PROT_READ | mmap.PROT_WRITE * writable
    with tempfile.TemporaryFile() as file:
        file.write(tile.data)
        file.flush()
        for offset in range(0, size, tile.size):
            length, flags = min(tile.size, size - offset), mmap.MAP_PRIVATE | _MAP_FIXED
            _map(data.ctypes.data + offset, length, protection, flags, file.fileno())
    data.flags.writeable = writable
    return data


def zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.zeros`, for a table that is large and mostly untouched.

    NumPy asks for huge pages, so each touch of its own array would commit 2 MiB.
    """
    size = count * np.dtype(dtype).itemsize
    if size < SPARSE_BYTES:
        return np.zeros(count, dtype)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    return np.frombuffer(mmap.mmap(-1, size, flags), dtype)


def blank(size: int) -> NDArray[np.uint8]:
    """Return zeros that may exceed the machine's memory and the process's limit. Linux only."""
    with os.fdopen(os.memfd_create("gpulearn"), "r+b") as file:
        file.truncate(size)
        return np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
