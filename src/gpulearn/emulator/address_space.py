"""Carries out loads, stores and atomics: finds the region, checks the bounds, tells observers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gpulearn.emulator.events import VERBS, Access, Observer, Overrun, Transfer
from gpulearn.emulator.lanes import Group, Indices, Lanes, Mask
from gpulearn.emulator.launch import Launch
from gpulearn.emulator.memory import SLOT_BITS
from gpulearn.emulator.regions import WINDOW_BITS, Region
from gpulearn.emulator.shadows import Marks, Shadows, merge
from gpulearn.findings import Finding, KernelError


class Pattern:
    """The addresses in one register, for one group. Unrolled code reuses it with many offsets."""

    def __init__(self, base: Lanes, group: Group) -> None:
        self.base, self.group = base, group
        self.addresses: Indices = group.pick(base.view(f"u{base.itemsize}")).astype(np.int64)
        self.lowest, self.highest = int(self.addresses.min()), int(self.addresses.max())
        self.varying_bits = int(np.bitwise_or.reduce(self.addresses - self.lowest))
        self.memo: dict[object, Any] = {}


class AddressSpace:
    """The memory of one batch of blocks. `find` gives the region that an address is in or near."""

    def __init__(
        self,
        launch: Launch,
        first_thread: int,
        find: Callable[[int], Region | None],
        observers: Sequence[Observer],
        shadows: Shadows,
    ) -> None:
        self.launch, self.first_thread, self.find = launch, first_thread, find
        self.observers, self.shadows = observers, shadows
        self.serial_steps = 0  # taken one after another, where lanes could not go together

    def load(self, transfer: Transfer, pattern: Pattern, offset: int) -> tuple[Lanes, Marks]:
        """A row of values, and of marks, for each member of the group."""
        values: Lanes | None = None
        marks: Marks = None
        shape = (pattern.group.count, transfer.count)
        for access, part in self._accesses(transfer, pattern, offset):
            loaded = _rows(access).take(_row_numbers(access), axis=0)
            found = _by_element(access, self._observe(access))
            if part is None:
                return loaded, found
            values = _overrun_values(transfer, shape) if values is None else values
            values[part] = loaded
            if found is not None:
                marks = np.zeros(shape, np.int64) if marks is None else marks
                marks[part] = found
        return _overrun_values(transfer, shape) if values is None else values, marks

    def store(
        self, transfer: Transfer, pattern: Pattern, offset: int, values: Lanes, marks: Marks
    ) -> list[Access]:
        accesses = []
        for access, part in self._accesses(transfer, pattern, offset):
            access.values = values if part is None else values[part]
            doubted = self._observe(access)
            _rows(access)[_row_numbers(access)] = access.values
            self._keep(access, marks if marks is None or part is None else marks[part], doubted)
            accesses.append(access)
        return accesses

    def update(
        self,
        transfer: Transfer,
        pattern: Pattern,
        offset: int,
        combine: Callable[[Lanes, Indices], Lanes],
        marks: Marks,
        overwrites: bool,
    ) -> tuple[Lanes, Marks]:
        """Atomics, in lane order. `combine(old, members)` gives what those members store."""
        seen = _overrun_values(transfer, (pattern.group.count,))
        seen_marks = np.zeros(seen.size, np.int64)
        for access, part in self._accesses(transfer, pattern, offset):
            members = np.arange(seen.size) if part is None else np.flatnonzero(part)
            old_marks = _by_element(access, self._observe(access))
            data, rows = _rows(access)[:, 0], _row_numbers(access)
            for turn in _turns(rows):
                self.serial_steps += 1
                seen[members[turn]] = old = data[rows[turn]]
                data[rows[turn]] = combine(old, members[turn])
            if old_marks is not None:
                seen_marks[members] = old_marks[:, 0]
            own = None if marks is None else marks[members, None]
            self._keep(access, own if overwrites else merge((own, old_marks)), None)
        return seen, seen_marks if seen_marks.any() else None

    def _observe(self, access: Access) -> Marks:
        """Tell the observers, and return a mark for each cell that is in doubt."""
        region, site = access.region, access.transfer.site
        marks = None
        if region.marks is not None and access.transfer.kind != "write":
            marks = region.marks[access.cells]
        if region.space != "param":
            for observer in self.observers:
                if doubt := observer.on_access(access):
                    marks = merge((marks, self.shadows.mark(doubt, site)))
        return marks

    def _keep(self, access: Access, marks: Marks, doubted: Marks) -> None:
        """Marks follow a value into shared and local memory. Reaching global memory is a use."""
        region = access.region
        if region.space == "global":
            if marks is not None:
                group, site = access.group, access.transfer.site
                self.shadows.use(group.spread(marks.max(axis=1)), group, site, "stores")
            return
        if marks is not None:
            marks = _regroup(marks, access.cells_per_lane).ravel()
        marks = merge((marks, doubted))
        if marks is not None and region.marks is None and marks.any():
            region.marks = np.zeros(region.cells, np.int64)
        if region.marks is None:
            return
        if access.transfer.kind != "atomic":
            region.marks[access.cells] = 0
        if marks is not None:
            np.maximum.at(region.marks, access.cells, marks)

    def _accesses(
        self, transfer: Transfer, pattern: Pattern, offset: int
    ) -> Iterator[tuple[Access, Mask | None]]:
        """An access for each region touched, with the members that make it (None for all)."""
        lowest, width, group = pattern.lowest + offset, transfer.width, pattern.group
        if (lowest | pattern.varying_bits) & (width - 1):
            raise self._misaligned(transfer, pattern.addresses + offset, group)
        region = self.find(lowest)
        if (
            region
            and _permits(region, transfer)
            and region.address <= lowest
            and pattern.highest + offset + width <= region.address + region.size
        ):
            if region not in pattern.memo:
                pattern.memo[region] = self._origins(region, pattern.addresses, group)
            yield Access(transfer, region, group, pattern.memo[region], offset, pattern.memo), None
        else:
            yield from self._split(transfer, pattern.addresses + offset, group)

    def _split(
        self, transfer: Transfer, addresses: Indices, group: Group
    ) -> Iterator[tuple[Access, Mask]]:
        is_global = addresses >> 32 != 0
        slots = np.where(is_global, addresses >> SLOT_BITS << 32, addresses >> WINDOW_BITS)
        for first in np.unique(slots, return_index=True)[1]:
            address, members = int(addresses[first]), slots == slots[first]
            region = self.find(address)
            if region is None or not _permits(region, transfer):
                raise self._wild(transfer, address, int(group.lanes[first]))
            offsets = addresses - region.address
            inside = members & (offsets >= 0) & (offsets + transfer.width <= region.size)
            if (outside := members & ~inside).any():
                overrun = Overrun(transfer, region, group.lanes[outside], offsets[outside])
                for observer in self.observers:
                    observer.on_overrun(overrun)
            if inside.any():
                part = Group(group.spread(inside))
                origins = self._origins(region, addresses[inside], part)
                yield Access(transfer, region, part, origins, 0, {}), inside

    def _origins(self, region: Region, addresses: Indices, group: Group) -> Indices:
        offsets = addresses - region.address
        if not region.stride:
            return offsets
        owners = group.lanes // self.launch.block_lanes if region.space == "shared" else group.lanes
        return offsets + owners * region.stride

    def _stop(self, kind: str, transfer: Transfer, lane: int, what: str, hint: str) -> KernelError:
        note = f"{self.launch.describe(self.first_thread + lane)} {VERBS[transfer.kind]}"
        message = f"in {self.launch.kernel.name}, a thread {VERBS[transfer.kind]} {what}"
        return KernelError(Finding(kind, message, transfer.site.at(note), hint))

    def _misaligned(self, transfer: Transfer, addresses: Indices, group: Group) -> KernelError:
        width = transfer.width
        first = int(np.argmax(addresses % width != 0))
        address, lane = int(addresses[first]), int(group.lanes[first])
        region = self.find(address)
        if region is None:
            return self._wild(transfer, address, lane)
        offset = address - region.address
        what = f"{width} bytes at byte {offset} of {region.name_at(offset)}"
        hint = f"An access of {width} bytes must start at a multiple of {width}. A GPU stops here."
        return self._stop("misaligned", transfer, lane, what, hint)

    def _wild(self, transfer: Transfer, address: int, lane: int) -> KernelError:
        what = f"address {address % 2**64:#x}, which is in no array that it may use that way"
        hint = "Look for a wild index, a freed array, or a number passed in place of an array."
        return self._stop("out-of-bounds", transfer, lane, what, hint)


def _permits(region: Region, transfer: Transfer) -> bool:
    if region.space == "const":
        return transfer.kind == "read"
    return transfer.space in (None, region.space)


def _rows(access: Access) -> Lanes:
    return access.region.rows(access.transfer.dtype, access.transfer.count)


def _row_numbers(access: Access) -> Indices:
    return access.starts >> (access.transfer.width.bit_length() - 1)


def _overrun_values(transfer: Transfer, shape: tuple[int, ...]) -> Lanes:
    """A read outside its array gets all ones: a NaN, or -1."""
    size = np.dtype(transfer.dtype).itemsize
    return np.full(shape, -1, f"i{size}").view(transfer.dtype)


def _regroup(marks: Lanes, columns: int) -> Lanes:
    """Each lane's marks, over the same bytes cut into a different number of pieces."""
    lanes, pieces = marks.shape
    if pieces >= columns:
        return marks.reshape(lanes, columns, -1).max(axis=2)
    return marks.repeat(columns // pieces, axis=1)


def _by_element(access: Access, marks: Marks) -> Marks:
    if marks is None or not marks.any():
        return None
    return _regroup(marks.reshape(access.group.count, -1), access.transfer.count)


def _turns(rows: Indices) -> list[Indices]:
    """Members in rounds, so that no round touches an element twice."""
    order = np.argsort(rows, kind="stable")
    place = np.arange(rows.size) - np.searchsorted(rows[order], rows[order])
    by_turn = order[np.argsort(place, kind="stable")]
    return np.split(by_turn, np.cumsum(np.bincount(place))[:-1])
