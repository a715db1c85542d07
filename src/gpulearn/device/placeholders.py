"""Provides placeholders: large device arrays that have an address and a shape, and no data.

The host code of a sampled case runs on them. Kernels return nothing to it, so this module also
records what the host has done that a real run might have done differently.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpulearn.device.emulated import current_device
from gpulearn.emulator import memory
from gpulearn.emulator.launch import MAX_EMULATED_BYTES
from gpulearn.emulator.memory import SLOT_BITS, Allocation

LARGEST_REAL_BYTES = 1 << 20


class NeedsRealData(BaseException):
    """Ends a sampled case. It is no `Exception`, so that the answer's own handlers pass it on."""


@dataclass(frozen=True)
class HostSummary:
    """What the grader needs of a `HostRecord`."""

    inputs: tuple[tuple[str, int], ...]  # the name and slot of each that the host has not changed
    touched: tuple[int, ...]  # the slots of placeholders that a library has read or written
    operations: int


class HostRecord:
    """What the host has done to device memory since placeholders were switched on."""

    def __init__(self) -> None:
        self.read: set[int] = set()  # the slots of placeholders that a library has read
        self.written: set[int] = set()
        self.has_launched = False
        self.operations = 0  # of libraries, which may have changed any array but an input
        self.has_garbage = False  # a library has computed with data that a real run would have
        self.has_fetched_garbage = False
        self.fetch: tuple[int, int] | None = None  # the slot and bytes that ended the case
        self._inputs: dict[str, tuple[int, np.ndarray | None]] = {}

    def add_input(self, name: str, address: int, values: np.ndarray | None) -> None:
        """Note where an input lies. `values` is None for a placeholder."""
        self._inputs[name] = address, values

    def summary(self) -> HostSummary:
        """Return what the grader needs of this record."""
        inputs = {}
        for name, (address, values) in self._inputs.items():
            allocation = current_device().memory.find(address)
            if allocation is None or allocation.slot in self.written:
                continue
            if values is None or allocation.data.tobytes() == values.tobytes():
                inputs[name] = allocation.slot
        return HostSummary(tuple(inputs.items()), tuple(self.read | self.written), self.operations)

    def note_operation(self) -> None:
        """Note that a library has computed on the device."""
        self.operations += 1
        self.has_garbage |= self.has_launched or bool(self.read or self.written)

    def note_fetch(self) -> None:
        """Note that the host has copied data from the device."""
        self.has_fetched_garbage |= self.has_launched or self.has_garbage

    def note_counts(self, counts: Mapping[str, int]) -> None:
        """Note the copies and operations that the device has just counted."""
        if counts.get("bytes_to_host"):
            self.note_fetch()
        if counts.get("bytes_to_device") or counts.get("library_launches"):
            self.note_operation()


_records: list[HostRecord] = []
activation_hooks: list[Callable[[], None]] = []  # each makes one library support placeholders


def is_active() -> bool:
    """Return whether this process's large arrays are placeholders."""
    return bool(_records)


def record() -> HostRecord:
    """Return the current case's record."""
    return _records[-1]


def activate() -> HostRecord:
    """Start a new record. From the first call on, this process's large arrays are placeholders."""
    if not _records:
        _replace_device_memory()
        for install in activation_hooks:
            install()
    _records[:] = [HostRecord()]
    return record()


def allocate(size: int) -> Allocation:
    """Return a placeholder, which takes none of the emulated device's memory."""
    if size > MAX_EMULATED_BYTES:
        raise NeedsRealData(f"the host code allocates {size >> 30:,} GiB")
    return current_device().memory.adopt(memory.reserved(size))


class _Discard:
    """Stands for a placeholder's bytes in a copy or a fill. Nothing can be read from it."""

    def __init__(self, slot: int, size: int) -> None:
        self.slot, self.size = slot, size

    def __setitem__(self, index: object, source: object) -> None:
        record().written.add(self.slot)
        if isinstance(source, _Discard):
            record().read.add(source.slot)

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):  # NumPy is looking for a way to convert it
            raise AttributeError(name)
        raise NeedsRealData("the host code uses a large array's data")

    def __array__(self, *arguments: object, **options: object) -> np.ndarray:
        record().fetch = self.slot, self.size
        raise NeedsRealData("the host code reads a large array")


def _replace_device_memory() -> None:
    device: Any = current_device()
    allocate_real, real_bytes_at = device.allocate, device.bytes_at

    def bytes_at(address: int, size: int) -> object:
        data = real_bytes_at(address, size)
        record().note_operation()
        is_real = device.memory.find(address).data.size <= LARGEST_REAL_BYTES
        return data if is_real else _Discard(address >> SLOT_BITS, size)

    device.allocate = lambda size: (allocate if size > LARGEST_REAL_BYTES else allocate_real)(size)
    device.bytes_at = bytes_at
    device.count_listeners.append(lambda counts: record().note_counts(counts))
