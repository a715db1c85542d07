"""The emulated card that the four libraries share: its memory, its counters and its launches."""

from __future__ import annotations

import functools
from collections import Counter

from gpulearn.emulator.memory import Memory

NAME = "gpulearn emulator"
COMPUTE_CAPABILITY = (8, 0)
MULTIPROCESSORS = 108  # as an A100, the card that defines sm_80
TOTAL_MEMORY = 8 << 30


class Device:
    """What the host did with the card.

    `counters` holds `bytes_to_device`, `bytes_to_host`, `copies`, `syncs`, and for a library's own
    operations on device arrays `library_launches` and `library_flops`.
    """

    def __init__(self) -> None:
        self.memory = Memory()
        self.counters: Counter[str] = Counter()
        self.bytes_in_use = 0
        self.peak_bytes = 0

    def claim(self, size: int) -> bool:
        """Account for an allocation, or return False if the card has no room for it."""
        if self.bytes_in_use + size > TOTAL_MEMORY:
            return False
        self.bytes_in_use += size
        self.peak_bytes = max(self.peak_bytes, self.bytes_in_use)
        return True

    def release(self, size: int) -> None:
        self.bytes_in_use -= size

    def count_upload(self, size: int) -> None:
        self.counters.update(bytes_to_device=size, copies=1)

    def count_download(self, size: int, *, blocking: bool = True) -> None:
        self.counters.update(bytes_to_host=size, copies=1, syncs=int(blocking))

    def count_sync(self) -> None:
        self.counters["syncs"] += 1


@functools.cache
def current_device() -> Device:
    """One device for a process, for good: the libraries cache what they compiled and opened."""
    return Device()
