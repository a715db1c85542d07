"""Reports accesses outside their array, with one finding for all that one thread overruns."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from gpulearn.analysis.check import Check
from gpulearn.emulator.events import VERBS, Access, Doubt, Overrun
from gpulearn.emulator.launch import Array, Launch
from gpulearn.emulator.regions import Region
from gpulearn.findings import Finding, Location

UNNOTICED = "A GPU seldom notices: the thread reaches whatever lies next to the array."
VIEW = "It is a view, so the thread reaches the rest of the array that it was cut from."
MOST_LINES = 4
GUARD = "Is there a guard that keeps spare threads from this line, and does it cover every index?"
MASK = "The mask on this line must be false for every offset outside the array."


@dataclass(frozen=True)
class _Slip:
    who: str
    overrun: Overrun
    view: Array | None = None  # if it left only a view, and stayed inside the memory behind that


class Bounds(Check):
    def __init__(self, launch: Launch, findings: list[Finding]) -> None:
        super().__init__(launch, findings)
        self._by_cause: dict[object, list[_Slip]] = defaultdict(list)
        self._cause_of_line: dict[object, object] = {}
        self._positions: dict[object, int] = {}
        self._spans: dict[Region, tuple[int, int]] = {}

    def on_overrun(self, overrun: Overrun) -> None:
        self._report(_Slip(self.who(overrun.lanes[0]), overrun))

    def watches(self, region: Region) -> bool:
        if region not in self._spans and (span := _span(region, self.launch.kernel.language)):
            self._spans[region] = span
        return region in self._spans

    def on_access(self, access: Access) -> Doubt | None:
        region, transfer, span = access.region, access.transfer, self._spans[access.region]
        outside = (access.starts < span[0]) | (access.starts >= span[1])
        if not outside.any():
            return None

        def slip(member: int) -> _Slip:
            lanes, offsets = access.group.lanes[[member]], access.starts[[member]]
            overrun = Overrun(transfer, region, lanes, offsets)
            return _Slip(self.who(lanes[0]), overrun, region.array_at(int(offsets[0])))

        if transfer.kind != "read":
            self._report(slip(int(np.argmax(outside))))
            return None
        cells = access.cells_per_lane
        return Doubt(outside.repeat(cells), lambda index: self._describe([slip(index // cells)]))

    def _report(self, slip: _Slip) -> None:
        site = slip.overrun.transfer.site
        if not self.is_new(site):
            return
        # One missing guard lets the same thread run off several arrays, on several lines.
        own = slip.who, slip.overrun.region.space
        cause = self._cause_of_line.setdefault(site.location or site, own)
        self._by_cause[cause].append(slip)
        position = self._positions.setdefault(cause, len(self.findings))
        self.findings[position : position + 1] = [self._describe(self._by_cause[cause])]

    def _describe(self, slips: list[_Slip]) -> Finding:
        by_line: dict[object, list[_Slip]] = defaultdict(list)
        for slip in slips:
            by_line[slip.overrun.transfer.site.location].append(slip)
        places = tuple(at for line in list(by_line.values())[:MOST_LINES] for at in _note(line))
        worst = _worst(slips)
        region, offset, view = worst.overrun.region, _offset(worst.overrun), worst.view
        array, size = region.array_at(offset), f"{region.size} bytes"
        if (
            array
            and array.shape
            and (view or math.prod(array.shape) * array.itemsize == region.size)
        ):
            size = " × ".join(map(str, array.shape)) + f" element{'s' * (array.shape != (1,))}"
        is_before = offset < (view.address - region.address if view else 0)
        verb = VERBS[worst.overrun.transfer.kind]
        side = "before the start" if is_before else "past the end"
        message = f"{self.kernel} {verb} {side} of {region.name_at(offset)}, which has {size}"
        hint = f"Compare the index with the size that the {region.space} array was given."
        if region.space == "shared" and region.size == self.launch.shared_bytes:
            hint = (
                "This array gets its size from the launch, in bytes: `shared_mem=` in CuPy, or "
                "the fourth number in Numba's brackets."
            )
        if region.space == "global":
            remedy = MASK if self.launch.kernel.language == "triton" else GUARD
            hint = f"{VIEW if view else UNNOTICED} {remedy}"
        return Finding("out-of-bounds", message, places, hint)


def _span(region: Region, language: str) -> tuple[int, int] | None:
    """The bytes from the first to the last of the arguments that view part of a region.

    A kernel that is given a bare pointer may rightly look behind it, as a stencil does.
    """
    if region.space != "global" or not region.arrays:
        return None
    starts, ends = [], []
    for array in region.arrays:
        if array.symbol or not array.shape or 0 in array.shape:
            return None
        start = array.address - region.address
        reaches = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=False)]
        last = (
            sum(it for it in reaches if it > 0)
            if reaches
            else (math.prod(array.shape) - 1) * array.itemsize
        )
        starts.append(start + sum(it for it in reaches if it < 0))
        ends.append(start + last + array.itemsize)
    span = min(starts) if language == "numba" else 0, max(ends)
    return None if span == (0, region.size) else span


def _worst(slips: list[_Slip]) -> _Slip:
    """A write does more harm than a read, so it leads."""
    return min(slips, key=lambda slip: slip.overrun.transfer.kind == "read")


def _note(slips: list[_Slip]) -> tuple[Location, ...]:
    """For one line: what one thread does there, to each array."""
    worst, deeds = _worst(slips), dict[object, str]()
    for it in (slip.overrun for slip in slips if slip.who == worst.who):
        deed = f"{VERBS[it.transfer.kind]} {it.region.element(_offset(it))}"
        deeds.setdefault((it.transfer.kind, it.region), deed)
    return worst.overrun.transfer.site.at(f"{worst.who} {', '.join(deeds.values())}")


def _offset(overrun: Overrun) -> int:
    """The first byte outside. A wide access may start inside."""
    offset = int(overrun.offsets[0])
    size = overrun.region.size
    return size if 0 <= offset < size < offset + overrun.transfer.width else offset
