"""Implements `wmma.load` and `wmma.store`, as the accesses that ptxas emits for them on sm_80."""

from __future__ import annotations

import numpy as np

from gpulearn.emulator.address_space import AddressPattern
from gpulearn.emulator.batch import Batch
from gpulearn.emulator.decode_context import DecodeContext, Step, UnsupportedError
from gpulearn.emulator.events import AccessKind, Use
from gpulearn.emulator.isa import fragments
from gpulearn.emulator.isa.load_store import column_writer, columns, describe
from gpulearn.emulator.isa.table import decoder
from gpulearn.emulator.isa.warp import full_warps, whole_warps
from gpulearn.emulator.lanes import WHOLE_WARP, ActiveMask, Indices, Lanes
from gpulearn.ptx.syntax import Number
from gpulearn.target import WARP

LONGEST = 1 << 16  # more bytes than any line of a tile has


class _Tile:
    """A matrix in memory, whose lines are its rows or its columns. A unit is an element or a byte.

    `units` has a row for each lane: `line * LONGEST + place` for each unit in its registers.
    Each request has such a row for each lane that takes part in one access.
    """

    def __init__(self, context: DecodeContext, part: str, kind: AccessKind, address: int) -> None:
        whole_warps(context)
        shape, types = fragments.shape_of(context), fragments.types_of(context)
        self.context, self.fragment = context, fragments.for_wmma(part, shape, types[0])
        self.registers, bits = context.items(1 - address), self.fragment.bits
        if len(self.registers) != self.fragment.registers:
            raise UnsupportedError
        lines, places = self.fragment.rows, self.fragment.columns
        if context.require(("row", "col")) == "col":
            lines, places = places, lines
        self.dtype, in_unit = np.dtype(f"u{max(bits // 8, 1)}"), max(8 // bits, 1)
        self.units = (lines * LONGEST + places // in_unit)[:, ::in_unit]
        space, run = context.take("global", "shared"), fragments.run_of(part, types[0]) // in_unit
        self.requests = _requests(self.units, run, bits, space == "shared" and part in "ab")
        self.transfer = describe(context, kind, space, self.dtype, self.requests[0].shape[1])
        self.locate, self.offset = context.address(context.operands[address])
        stride = context.operands[2] if context.operands[2:] else Number(int(places.max()) + 1)
        self.read_stride, self.stride_taint = (
            context.reader(stride, "s32"),
            context.taint_reader(stride),
        )

    def patterns(self, batch: Batch, group: ActiveMask) -> list[AddressPattern]:
        """Return the addresses of each request."""
        batch.tracker.use(self.stride_taint(batch), group, self.context.site, Use.ADDRESS)
        starts = group.spread(self.locate(batch, group).addresses)
        pitch = self.read_stride(batch).astype(np.int64) * self.fragment.bits // 8
        lanes, patterns = len(self.requests[0]), []
        asking = group if lanes == WARP else ActiveMask(group.mask & (batch.lane_ids < lanes))
        for request in self.requests:
            line, place = np.divmod(request[batch.lane_ids % lanes, 0], LONGEST)
            patterns.append(
                AddressPattern(starts + line * pitch + place * self.dtype.itemsize, asking)
            )
        return patterns


def _requests(units: Indices, run: int, bits: int, from_shared: bool) -> list[Indices]:
    """Return the widest accesses that serve each lane. A GPU can transpose 16-bit tiles."""
    distinct = units[:, np.sort(np.unique(units[0], return_index=True)[1])]
    runs = np.split(distinct, distinct.shape[1] // run, axis=1)
    if (np.diff(runs[0]) != 1).any():
        if bits != 16:
            return np.split(distinct, distinct.shape[1], axis=1)
        runs = [np.sort(tile, axis=None).reshape(WARP, run) for tile in runs]
    if not from_shared or bits > 16:
        return runs
    lines = np.concatenate(runs).reshape(-1, 4 * run)  # of 16 bytes, for `ldmatrix`
    return np.split(lines, -(-len(lines) // WARP))


def _positions(wanted: Indices, among: Indices) -> Indices:
    order = np.argsort(among, axis=None, kind="stable")
    return order[np.searchsorted(among.ravel()[order], wanted.ravel())]


def _meet(batch: Batch) -> None:
    """Synchronize the warp, because the user does not choose which lane accesses an element."""
    for observer in batch.observers:
        observer.on_warp_sync(batch.active, WHOLE_WARP)


@decoder("wmma.load.sync")
def load_tile(context: DecodeContext) -> Step:
    """Decode `wmma.load.sync`."""
    tile = _Tile(context, context.require(("a", "b", "c")), "read", 1)
    order = _positions(tile.units, np.stack(tile.requests))
    write = column_writer(context, tile.registers, tile.fragment.word)
    word = f"u{max(tile.dtype.itemsize, 4)}"

    def distribute(parts: list[Lanes], group: ActiveMask) -> Lanes:
        by_warp = np.concatenate([part.reshape(group.warps, -1) for part in parts], axis=1)
        return by_warp.take(order, axis=1).reshape(group.count, len(tile.registers), -1)

    def step(batch: Batch) -> None:
        group, taint = full_warps(batch, context), None
        _meet(batch)
        patterns = tile.patterns(batch, group)
        loaded = [batch.memory.load(tile.transfer, pattern, tile.offset) for pattern in patterns]
        _meet(batch)
        if any(labels is not None for _, labels in loaded):
            parts = [np.zeros(values.shape, np.int64) if m is None else m for values, m in loaded]
            taint = distribute(parts, group).max(axis=2)
        write(batch, distribute([values for values, _ in loaded], group).view(word)[..., 0], taint)

    return step


@decoder("wmma.store.d.sync")
def store_tile(context: DecodeContext) -> Step:
    """Decode `wmma.store.d.sync`."""
    tile = _Tile(context, "d", "write", 0)
    orders = [_positions(request, tile.units) for request in tile.requests]
    read = columns(context, tile.registers, tile.fragment.word)

    def pick(elements: Lanes, order: Indices, group: ActiveMask) -> Lanes:
        return elements.reshape(group.warps, -1).take(order, axis=1).reshape(group.count, -1)

    def step(batch: Batch) -> None:
        group = full_warps(batch, context)
        words, taint = read(batch, group)
        taint = None if taint is None else taint.repeat(tile.fragment.per_register, axis=1)
        _meet(batch)
        for pattern, order in zip(tile.patterns(batch, group), orders, strict=True):
            values = pick(words.view(tile.dtype), order, group)
            labels = None if taint is None else pick(taint, order, group)
            batch.memory.store(tile.transfer, pattern, tile.offset, values, labels)
        _meet(batch)

    return step
