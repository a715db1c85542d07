"""Global memory: allocations that lie far apart, so that an overrun names its array."""

from __future__ import annotations

import itertools
import weakref

import numpy as np
from numpy.typing import NDArray

from gpulearn.emulator.sparse import SPARSE_BYTES, repeated

Bytes = NDArray[np.uint8]

# Each allocation sits in the middle of a slot of its own. A 32-bit index cannot leave the slot.
SLOT_BITS = 40
FIRST_STATIC_SLOT = 1 << 22
_POISON_TILE_BYTES = 4 << 20

# Fresh memory holds this word: a NaN in every float type, and an implausible integer.
POISON = 0x7FF77FF7
POISON_BYTES = np.array([POISON], np.uint32).view(np.uint8)


def poison(data: Bytes) -> None:
    """Overwrite contiguous bytes with what fresh memory holds."""
    whole = data.size & ~3
    data[:whole].view(np.uint32)[:] = POISON
    data[whole:] = POISON_BYTES[: data.size - whole]


def poisoned(size: int) -> Bytes:
    """Return fresh memory. The pages of a large array are committed as they are written."""
    if size >= SPARSE_BYTES:
        return repeated(poisoned(_POISON_TILE_BYTES), size, writable=True)
    data = np.empty(size, np.uint8)
    poison(data)
    return data


class Allocation:
    """A run of device bytes. Libraries on the host read and write `data` directly."""

    def __init__(self, slot: int, data: Bytes) -> None:
        self.slot = slot
        self.address = (slot << SLOT_BITS) + (1 << (SLOT_BITS - 1))
        self.data = data


class Memory:
    """The address space. An allocation stays in it for as long as its owner keeps a reference."""

    def __init__(self) -> None:
        self._slots: weakref.WeakValueDictionary[int, Allocation] = weakref.WeakValueDictionary()
        self._numbers = itertools.count(1)
        self._statics: dict[object, Allocation] = {}

    def adopt(self, data: Bytes, slot: int | None = None) -> Allocation:
        """Give contiguous host bytes a device address, without copying them."""
        allocation = Allocation(next(self._numbers) if slot is None else slot, data)
        self._slots[allocation.slot] = allocation
        return allocation

    def allocate(self, size: int) -> Allocation:
        return self.adopt(poisoned(size))

    def static(self, key: object, size: int) -> tuple[Allocation, bool]:
        """A module's variable, zeroed at first and then kept for good, and whether it is new."""
        fresh = key not in self._statics
        if fresh:
            slot = FIRST_STATIC_SLOT + len(self._statics)
            self._statics[key] = self.adopt(np.zeros(size, np.uint8), slot)
        return self._statics[key], fresh

    def find(self, address: int) -> Allocation | None:
        """The allocation that an address belongs to or overruns."""
        return self._slots.get(address >> SLOT_BITS)

    def allocations(self) -> list[Allocation]:
        return list(self._slots.values())
