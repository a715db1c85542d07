"""Makes device memory unreadable from the host, as a GPU's is, except while an operator is counted.

A sealed storage's data pointer is offset into addresses that no process can map. Whatever goes
around the dispatch mode (a thread without it, a NumPy view, a raw pointer) then faults, and cannot
do uncounted work. Only grading turns this on.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import secrets
import threading
import weakref
from collections.abc import Iterable, Iterator

import torch
from torch import UntypedStorage

UNMAPPABLE = 1 << 54
POINTER_OFFSET = 16  # in c10::StorageImpl. The allocator frees a separate copy of the pointer

_offset = 0  # added to a sealed pointer. It is 0 while sealing is off
_owner = 0  # the process that turned it on
_lock = threading.RLock()  # one thread must not seal what another's operator is reading
_scopes: list[list[UntypedStorage]] = []  # what each open `unsealed` will seal
_pending: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()


def _pointer(storage: UntypedStorage) -> ctypes.c_uint64:
    return ctypes.c_uint64.from_address(storage._cdata + POINTER_OFFSET)


def enable() -> None:
    """Turn sealing on for this process, after checking the layout of PyTorch's storage."""
    global _offset, _owner
    probe = UntypedStorage(1)
    if _pointer(probe).value != probe.data_ptr():
        raise RuntimeError(
            f"gpulearn does not know the storage layout of torch {torch.__version__}"
        )
    _offset, _owner = UNMAPPABLE + (secrets.randbits(40) << 12), os.getpid()


def is_enabled() -> bool:
    """Return whether sealing is on."""
    return bool(_offset)


def is_sealed(storage: UntypedStorage) -> bool:
    """Return whether the host would fault on reading this storage."""
    return bool(_offset) and _pointer(storage).value >= UNMAPPABLE


def host_address(storage: UntypedStorage) -> int:
    """Return where the bytes really are."""
    with _lock:
        return int(_pointer(storage).value - _offset if is_sealed(storage) else storage.data_ptr())


def seal(storage: UntypedStorage) -> None:
    """Seal a storage: at once, or at the end of the `unsealed` block that is open."""
    if not _offset:
        return
    with _lock:
        if _scopes:
            _scopes[-1].append(storage)
        elif 0 < (pointer := _pointer(storage)).value < UNMAPPABLE:
            pointer.value += _offset


def seal_later(storage: UntypedStorage) -> None:
    """Leave fresh memory open until `seal_pending`: PyTorch's C++ fills small tensors directly."""
    if _offset:
        _scopes[-1][:] = [other for other in _scopes[-1] if other is not storage]
        _pending.add(storage)


def seal_pending() -> None:
    """Seal the storages that `seal_later` left open."""
    while _pending:
        seal(_pending.pop())


def unseal(storage: UntypedStorage) -> None:
    """Leave a storage readable until the end of the next operator that uses it."""
    if is_sealed(storage):
        if os.getpid() != _owner:  # its counts would reach nobody
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        _pointer(storage).value -= _offset


@contextlib.contextmanager
def _unsealed(storages: Iterable[UntypedStorage]) -> Iterator[None]:
    with _lock:
        _scopes.append(opened := list(storages))
        try:
            for storage in opened:
                unseal(storage)
            yield
        finally:
            for storage in _scopes.pop():
                seal(storage)


def unsealed(storages: Iterable[UntypedStorage]) -> contextlib.AbstractContextManager[None]:
    """Make the storages readable within the block."""
    return _unsealed(storages) if _offset else contextlib.nullcontext()
