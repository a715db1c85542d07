"""The books of PyTorch's caching allocator: allocated, reserved, their peaks and the cap.

Allocated bytes are counted in blocks, as on a card. The cache is an ideal one that never
fragments: it holds the most that was allocated since it was last emptied, in whole segments.
"""

from __future__ import annotations

from typing import Any

import torch

from gpulearn.frontends.device import GRANULE, TOTAL_MEMORY, current_device, round_up

SEGMENT = 2 << 20


def format_size(size: int) -> str:
    if size <= 1 << 10:
        return f"{size} bytes"
    if size <= 1 << 20:
        return f"{size / (1 << 10):.2f} KiB"
    if size <= 1 << 30:
        return f"{size / (1 << 20):.2f} MiB"
    return f"{size / (1 << 30):.2f} GiB"


class Gauge:
    """One of the quantities that `torch.cuda.memory_stats` reports."""

    def __init__(self) -> None:
        self.current = self.peak = self.allocated = self.freed = 0

    def add(self, change: int) -> None:
        self.current += change
        self.peak = max(self.peak, self.current)
        self.allocated += max(change, 0)
        self.freed += max(-change, 0)


class Allocator:
    """PyTorch's share of the card. Other libraries' arrays take room but are not in these books."""

    def __init__(self) -> None:
        self.blocks = Gauge()
        self.allocated = Gauge()
        self.reserved = Gauge()
        self.fraction = 1.0
        self.failures = 0

    @property
    def cap(self) -> int:
        return int(self.fraction * TOTAL_MEMORY)

    @property
    def free(self) -> int:
        """What the driver would call free: cached memory is not."""
        cached = self.reserved.current - self.allocated.current
        return max(current_device().free_bytes - cached, 0)

    def require_room(self, size: int) -> None:
        room = min(self.cap - self.allocated.current, current_device().free_bytes)
        if size > max(room, 0):
            raise self.out_of_memory(size)

    def claim(self, size: int, owner: object = None) -> None:
        if size == 0:
            return
        size = round_up(size, GRANULE)
        if self.allocated.current + size > self.cap or not current_device().claim(size, owner):
            raise self.out_of_memory(size)
        self.blocks.add(1)
        self.allocated.add(size)
        self.reserved.add(max(round_up(self.allocated.current, SEGMENT) - self.reserved.current, 0))

    def release(self, size: int, owner: object = None) -> None:
        if size == 0:
            return
        size = round_up(size, GRANULE)
        current_device().release(size, owner)
        self.blocks.add(-1)
        self.allocated.add(-size)

    def empty_cache(self) -> None:
        self.reserved.add(round_up(self.allocated.current, SEGMENT) - self.reserved.current)

    def reset_peaks(self) -> None:
        """The device's own peak stays: a script must not be able to hide it from a report."""
        for gauge in (self.blocks, self.allocated, self.reserved):
            gauge.peak = gauge.current

    def reset_totals(self) -> None:
        self.failures = 0
        for gauge in (self.blocks, self.allocated, self.reserved):
            gauge.allocated = gauge.freed = 0

    def statistics(self) -> dict[str, Any]:
        gauges = {
            "allocation": self.blocks,
            "active": self.blocks,
            "allocated_bytes": self.allocated,
            "active_bytes": self.allocated,
            "reserved_bytes": self.reserved,
        }
        report = {name: {"all": dict(vars(gauge))} for name, gauge in gauges.items()}
        return {**report, "num_ooms": self.failures}

    def summary(self) -> str:
        rows = {"Allocated memory": self.allocated, "GPU reserved memory": self.reserved}
        lines = [f"{'Metric':<20}{'Cur Usage':>14}{'Peak Usage':>14}"]
        for name, gauge in rows.items():
            lines.append(f"{name:<20}{format_size(gauge.current):>14}{format_size(gauge.peak):>14}")
        return "\n".join([*lines, f"CUDA OOMs: {self.failures}"])

    def out_of_memory(self, size: int) -> torch.OutOfMemoryError:
        self.failures += 1
        current_device().note_refusal(round_up(size, GRANULE))
        self.empty_cache()  # a card gives its cache back and tries again before it gives up
        allowed = f"{format_size(self.cap)} allowed; " if self.fraction < 1 else ""
        return torch.OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {format_size(round_up(size, SEGMENT))}. "
            f"GPU 0 has a total capacity of {format_size(TOTAL_MEMORY)} of which "
            f"{format_size(self.free)} is free. Including non-PyTorch memory, this process has "
            f"{format_size(TOTAL_MEMORY - self.free)} memory in use. {allowed}"
            f"Of the allocated memory {format_size(self.allocated.current)} is allocated by "
            f"PyTorch, and {format_size(self.reserved.current - self.allocated.current)} is "
            "reserved by PyTorch but unallocated."
        )


ALLOCATOR = Allocator()
