"""Records which global memory a launch touched: to undo it, and to credit it."""

from __future__ import annotations

import numpy as np

from gpulearn.analysis.tracing.touches import MAX_TOUCHES, Touch, Touches
from gpulearn.analysis.traffic import SECTOR
from gpulearn.emulator import sparse
from gpulearn.emulator.events import Access, AccessKind, Observer, Overrun
from gpulearn.emulator.lanes import Indices, Mask
from gpulearn.emulator.memory import Bytes
from gpulearn.emulator.regions import Region

__all__ = ["MAX_TOUCHES", "Footprint", "Touch", "Touches"]


class Footprint(Observer):
    """Of a region of `SPARSE_BYTES` or more, only the pages that the launch touched are kept."""

    def __init__(self) -> None:
        self._pages: dict[Region, Mask] = {}
        self.before: dict[Region, Bytes] = {}  # as it was before the launch's first write to it
        self._read: dict[Region, Mask] = {}
        self._written: dict[Region, Mask] = {}

    def watches(self, region: Region) -> bool:
        return region.space == "global"

    def on_access(self, access: Access) -> None:
        self._touch(access.region, access.transfer.kind, access.cells)

    def on_overrun(self, overrun: Overrun) -> None:
        """A wide access that straddles the end still moves the bytes that lie inside."""
        region, offsets = overrun.region, overrun.offsets
        starts = offsets[(offsets >= 0) & (offsets < region.size)]
        if starts.size and self.watches(region) and overrun.transfer.kind != "atomic":
            cells = np.arange(starts[0] // region.grain, region.cells)
            self._touch(region, overrun.transfer.kind, cells)

    def _touch(self, region: Region, kind: AccessKind, cells: Indices) -> None:
        if region.size >= sparse.SPARSE_BYTES:
            self._touch_pages(region, kind, cells)
        elif kind != "read" and region not in self.before:
            self.before[region] = region.data.copy()
        if kind != "write":
            # What a kernel reads back from its own stores says nothing about its inputs.
            own = self._written.get(region)
            _note(self._read, region, cells if own is None else cells[~own[cells]])
        if kind != "read":
            _note(self._written, region, cells)

    def _touch_pages(self, region: Region, kind: AccessKind, cells: Indices) -> None:
        if region not in self._pages:
            self._pages[region] = np.zeros((region.size >> sparse.PAGE_BITS) + 1, bool)
        touched, pages = self._pages[region], cells * region.grain >> sparse.PAGE_BITS
        fresh = np.unique(pages[~touched[pages]])
        touched[fresh] = True
        if kind != "read" and region not in self.before:
            self.before[region], fresh = sparse.zeros(region.size, np.uint8), touched.nonzero()[0]
        if region in self.before:
            for run in _runs(fresh, 1):
                self.before[region][run] = region.data[run]

    def _windows(self, region: Region, unit: int) -> list[slice]:
        """Return the parts of a region that may have been touched, in units of so many bytes."""
        pages = self._pages.get(region)
        return [slice(None)] if pages is None else _runs(pages.nonzero()[0], unit)

    def results(self) -> list[tuple[Bytes, Bytes]]:
        """Return each stretch of memory that the launch may have written, and a copy of it."""
        views = [region.data[part] for region in self.before for part in self._windows(region, 1)]
        return [(view, view.copy()) for view in views]

    def undo(self) -> None:
        for region, data in self.before.items():
            for window in self._windows(region, 1):
                region.data[window] = data[window]

    def distinct_sectors(self) -> int:
        """Those read plus those written: what must move, however good the caches are."""
        count = 0
        for region, flags in (*self._read.items(), *self._written.items()):
            for mask in (flags[window] for window in self._windows(region, region.grain)):
                cells = SECTOR // region.grain
                whole = mask.size - mask.size % cells
                touched = mask[:whole].view(np.uint64).reshape(-1, cells // 8)
                count += int(np.count_nonzero(touched.any(axis=1) if cells > 8 else touched))
                count += bool(mask[whole:].any())
        return count

    def bytes_read(self) -> dict[int, Mask]:
        """For each allocation, by its address: the bytes whose earlier contents were read."""
        return {region.address: self._as_bytes(region, mask) for region, mask in self._read.items()}

    def bytes_written(self) -> dict[int, Mask]:
        masks = self._written.items()
        return {region.address: self._as_bytes(region, mask) for region, mask in masks}

    def _as_bytes(self, region: Region, mask: Mask) -> Mask:
        """A product spreads each flag over its cell's bytes, far faster than `repeat` does."""
        ones = np.ones(region.grain, np.uint8).view(f"u{region.grain}")
        flags = np.zeros(mask.size, ones.dtype)
        for window in self._windows(region, region.grain):
            np.multiply(mask[window], ones, out=flags[window])
        return flags.view(bool)[: region.size]


def _runs(pages: Indices, unit: int) -> list[slice]:
    """Return a slice, in units of so many bytes, for each run of consecutive pages."""
    runs = np.split(pages, np.flatnonzero(np.diff(pages) > 1) + 1) if pages.size else []
    size = (1 << sparse.PAGE_BITS) // unit
    return [slice(int(run[0]) * size, int(run[-1] + 1) * size) for run in runs]


def _note(masks: dict[Region, Mask], region: Region, cells: Indices) -> None:
    if region not in masks:
        masks[region] = sparse.zeros(region.cells, bool)
    masks[region][cells] = True
