"""Records which threads accessed each element of each array, at a size that a figure can show.

While a launch runs this takes 8 bytes for each element, as the race check does. What is kept has a
fixed size: an overview of each array, and one window in full detail.

Records which threads accessed each element of each array, at a size that a figure can show.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpulearn.emulator.events import Access, AccessKind, Observer, OutOfBounds
from gpulearn.emulator.lanes import Indices, Lanes
from gpulearn.emulator.launch import Array, Launch
from gpulearn.emulator.regions import Region

NO_THREAD = -1
MAX_BINS, MAX_BINS_1D = 64, 256  # for each of two axes, and for an array with only one
WINDOW_REACH = (15, 32)  # rows and columns, to each side of the focus
CHANNELS = 4

MAX_OUT_OF_BOUNDS = 1 << 15  # accesses, that are remembered with their threads
_TOP = np.iinfo(np.int32).max

MAX_ARRAYS = 32  # counting an array's reads and its writes apart


@dataclass(frozen=True)
class CellGrid:
    """A grid of cells over a part of an array, with the threads that accessed each.

    Cells of `step` elements each, from `origin` on. `share` of each cell was touched. `lowest` and
    `highest` are threads, or NOBODY. A cell is `mixed` if its elements fall to different blocks.
    """

    lowest: Lanes
    highest: Lanes
    share: Lanes
    mixed: Lanes
    origin: tuple[int, int] = (0, 0)
    step: tuple[int, int] = (1, 1)


def fold(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return a shape as rows and columns. An image's channels run across with its last axis."""
    axes = [n for n in shape if n > 1] or [1]
    across = 2 if len(axes) > 2 and axes[-1] <= CHANNELS else 1
    return math.prod(axes[:-across]), math.prod(axes[-across:])


def _step(extent: int, limit: int) -> int:
    """Return a cell's extent: a power of two, as tiles are, so that few cells straddle two."""
    return 1 << (-(-extent // limit) - 1).bit_length()


def overview(lowest: Lanes, highest: Lanes, block_lanes: int) -> CellGrid:
    """Reduce the tables of a whole array to a bounded number of cells."""
    rows, columns = lowest.shape
    down = _step(rows, MAX_BINS)
    across = _step(columns, MAX_BINS_1D if rows == 1 else MAX_BINS)
    if down == across == 1:
        return _exact(lowest, highest, (0, 0))
    tops, lefts = np.arange(0, rows, down), np.arange(0, columns, across)

    def by_cell(combine: np.ufunc, values: Lanes, dtype: type) -> Lanes:
        across = combine.reduceat(values, lefts, axis=1, dtype=dtype)
        return combine.reduceat(across, tops, axis=0)

    sizes = np.outer(np.diff(tops, append=rows), np.diff(lefts, append=columns))
    share = by_cell(np.add, lowest != NO_THREAD, np.int32) / sizes
    low = by_cell(np.minimum, lowest.view(np.uint32), np.uint32).view(np.int32)  # NOBODY is last
    mixed = by_cell(np.maximum, lowest, np.int32) // block_lanes != low // block_lanes
    return CellGrid(low, by_cell(np.maximum, highest, np.int32), share, mixed, step=(down, across))


def _exact(lowest: Lanes, highest: Lanes, origin: tuple[int, int]) -> CellGrid:
    share = (lowest != NO_THREAD).astype(float)
    return CellGrid(lowest, highest, share, np.zeros(lowest.shape, bool), origin)


def window(
    lowest: Lanes,
    highest: Lanes,
    focus: tuple[int, int],
    strays: Mapping[tuple[int, int], tuple[int, int]],
) -> CellGrid:
    """Return every element near `focus`, with the threads that went outside the array there."""
    reach = (0 if lowest.shape[0] == 1 else WINDOW_REACH[0], WINDOW_REACH[1])
    top, left = focus[0] - reach[0], focus[1] - reach[1]
    low, high = np.full((2, 2 * reach[0] + 1, 2 * reach[1] + 1), NO_THREAD, np.int32)
    source = tuple(
        slice(max(start, 0), max(start + size, 0))
        for start, size in zip((top, left), low.shape, strict=True)
    )
    for patch, table in ((low, lowest), (high, highest)):
        part = table[source]
        patch[max(-top, 0) :, max(-left, 0) :][: part.shape[0], : part.shape[1]] = part
    for (row, column), threads in strays.items():
        if 0 <= row - top < low.shape[0] and 0 <= column - left < low.shape[1]:
            low[row - top, column - left], high[row - top, column - left] = threads
    return _exact(low, high, (top, left))


OutOfBoundsThreads = dict[int, tuple[int, int]]  # the lowest and highest thread, by index


class ThreadTable:
    """Records the lowest and highest thread at each element of one allocation.

    The tables have an entry for every `unit` bytes. Zero stands for no thread.
    """

    def __init__(self, region: Region) -> None:
        self.region = region
        self.arrays = region.arrays or (Array(f"{region.space} memory", (), 4),)
        steps = [
            n for array in self.arrays for n in (array.itemsize, self.start(array), *array.strides)
        ]
        self.unit = math.gcd(*steps) or 1
        self.lowest = np.zeros(region.size // self.unit + 16, np.int32)  # counts down from _TOP
        self.highest = np.zeros(self.lowest.size, np.int32)
        self.strays: dict[Array, OutOfBoundsThreads] = defaultdict(dict)
        self._room = MAX_OUT_OF_BOUNDS
        self.stray_counts: dict[Array, tuple[int, int, int]] = {}

    def start(self, array: Array) -> int:
        """Return the offset of an array in the allocation."""
        return array.address - self.region.address if array.address else 0

    def add(self, offsets: Indices, threads: Indices, width: int) -> None:
        """Record accesses that are in bounds."""
        first, owner = offsets // self.unit, threads.astype(np.int32)
        for more in range(max(width // self.unit, 1)):
            np.maximum.at(self.lowest, first + more, _TOP - owner)
            np.maximum.at(self.highest, first + more, owner + 1)

    def add_strays(self, offsets: Indices, threads: Indices, width: int) -> None:
        """Record accesses outside the allocation."""
        array = self.region.array_at(int(offsets[0])) or self.arrays[0]
        each = max(width // array.itemsize, 1)
        offsets = (offsets[:, None] + array.itemsize * np.arange(each)).ravel()
        outside = (offsets < 0) | (offsets + array.itemsize > self.region.size)
        self._note(array, offsets[outside], threads.repeat(each)[outside])

    def add_view_strays(self, array: Array, *, before_too: bool) -> None:
        """Record accesses that are inside the allocation but outside a view of it."""
        if (layout := self._layout(array)) is None:
            return
        low, high = layout[2]
        touched = np.flatnonzero(self.highest[: low // self.unit if before_too else 0])
        end = (high + array.itemsize) // self.unit
        touched = np.concatenate([touched, end + np.flatnonzero(self.highest[end:])])
        self._note(array, touched * self.unit, _TOP - self.lowest[touched])

    def _note(self, array: Array, offsets: Indices, owner: Lanes) -> None:
        if not offsets.size:
            return
        step = array.strides[0] if len(array.strides) == 1 else 0
        indices = (offsets - self.start(array)) // (step or array.itemsize)
        count, low, high = self.stray_counts.get(array, (0, int(indices[0]), int(indices[0])))
        low, high = min(low, int(indices.min())), max(high, int(indices.max()))
        self.stray_counts[array] = count + indices.size, low, high
        known, room = self.strays[array], slice(max(self._room, 0))
        self._room -= indices.size
        for index, thread in zip(indices[room].tolist(), owner[room].tolist(), strict=True):
            first, last = known.get(index, (thread, thread))
            known[index] = min(first, thread), max(last, thread)

    def shape(self, array: Array) -> tuple[int, ...]:
        """Return an array's shape. A bare pointer or dynamic shared memory runs to the end."""
        return array.shape or (max(self.region.size - self.start(array), 0) // array.itemsize,)

    def _layout(self, array: Array) -> tuple[tuple[int, ...], list[int], tuple[int, int]] | None:
        """Return shape, strides and end offsets, or None for an empty or oversized array."""
        shape, start = self.shape(array), self.start(array)
        strides = array.strides or [
            array.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))
        ]
        if len(strides) != len(shape) or min(shape) < 1:
            return None
        shape = tuple(n if step else 1 for n, step in zip(shape, strides, strict=True))  # expanded
        ends = [(n - 1) * step for n, step in zip(shape, strides, strict=True)]
        low, high = (start + sum(pick(end, 0) for end in ends) for pick in (min, max))
        if low < 0 or high >= self.region.size or math.prod(shape) > 4 * self.lowest.size:
            return None
        return shape, list(strides), (low, high)

    def seen_as(self, array: Array) -> tuple[Lanes, Lanes] | None:
        """Return both tables in the array's own shape."""
        if (layout := self._layout(array)) is None:
            return None
        (shape, strides, _), start = layout, self.start(array)
        steps = [step // self.unit * self.lowest.itemsize for step in strides]
        lowest, highest = (
            as_strided(table[start // self.unit :], shape, steps)
            for table in (self.lowest, self.highest)
        )
        return np.where(lowest > 0, _TOP - lowest, NO_THREAD), highest - 1


@dataclass(frozen=True)
class ArrayCoverage:
    """One kind of access to one array, seen as `rows` by `columns`.

    `contested` elements were reached by several threads. Triton's compiler shares the elements of
    a program among its threads, so there a program counts as one thread, its first.
    """

    names: tuple[str, ...]  # the arguments that are this array
    space: str
    block: int  # whose copy it is, if it is shared
    kind: AccessKind
    shape: tuple[int, ...]
    rows: int
    columns: int
    is_plain: bool  # one axis, which fills its allocation
    touched: int
    contested: int
    strays: int  # accesses outside the array, an element at a time
    stray_span: tuple[int, int]  # their lowest and highest index, counting along memory
    overview: CellGrid
    focus: tuple[int, int]
    window: CellGrid

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.rows * self.columns


def shows_mistake(reach: ArrayCoverage, among: list[ArrayCoverage]) -> bool:
    """Return whether accesses leave their array, or read more shared memory than was written."""
    same = (other for other in among if (other.names, other.block) == (reach.names, reach.block))
    written = sum(other.touched for other in same if other.kind != "read")
    return bool(reach.strays) or (reach.space == "shared" and reach.touched > written)


class Coverage(Observer):
    """Records the threads that access each array.

    Of shared memory it follows the first block's, and the last's, which has the partial tile.
    """

    def __init__(self, launch: Launch) -> None:
        self._launch, self._first_thread = launch, 0
        self._owners: dict[tuple[Region, AccessKind, int], ThreadTable] = {}

    def on_batch(self, first_thread: int, lanes: int) -> None:
        self._first_thread = first_thread

    def on_access(self, access: Access) -> None:
        region, transfer = access.region, access.transfer
        for owners, part, threads in self._parts(region, transfer.kind, access.group.lanes):
            starts = access.starts[part]
            owners.add(starts % region.stride if region.stride else starts, threads, transfer.width)

    def on_out_of_bounds(self, event: OutOfBounds) -> None:
        transfer = event.transfer
        for owners, part, threads in self._parts(event.region, transfer.kind, event.lanes):
            owners.add_strays(event.offsets[part], threads, transfer.width)

    def _parts(
        self, region: Region, kind: AccessKind, lanes: Indices
    ) -> Iterator[tuple[ThreadTable, slice, Indices]]:
        launch, size = self._launch, self._launch.block_lanes
        if region.space not in ("global", "shared") or not launch.kernel.is_users(region.space):
            return
        for block in sorted({0, launch.blocks - 1}) if region.space == "shared" else [0]:
            part = slice(None)
            if region.space == "shared":
                first = block * size - self._first_thread
                part = slice(*np.searchsorted(lanes, (first, first + size)))
            threads, key = lanes[part] + self._first_thread, (region, kind, block)
            if launch.kernel.dialect.is_block_level:
                threads -= threads % size
            if threads.size and key not in self._owners and len(self._owners) < MAX_ARRAYS:
                self._owners[key] = ThreadTable(region)
            if threads.size and key in self._owners:
                yield self._owners[key], part, threads

    def finish(self) -> list[ArrayCoverage]:
        """Return each array's accesses.

        Shared memory is the first block's, unless only the last block's shows a mistake.
        """
        reaches = []
        for (_, kind, block), owners in self._owners.items():
            alike: dict[object, list[Array]] = defaultdict(list)
            for array in owners.arrays:
                alike[array.address, array.shape, array.strides, array.itemsize].append(array)
            if len(alike) == 1:  # a kernel that is given a bare pointer may rightly look behind it
                has_arrays = self._launch.kernel.dialect.has_arrays
                owners.add_view_strays(owners.arrays[0], before_too=has_arrays)
            found = (self._reach(owners, kind, block, arrays) for arrays in alike.values())
            reaches += [reach for reach in found if reach and (reach.touched or reach.strays)]
        shared = [reach for reach in reaches if reach.space == "shared"]
        block = min((reach.block for reach in shared if shows_mistake(reach, shared)), default=0)
        return [reach for reach in reaches if reach.space == "global" or reach.block == block][
            :MAX_ARRAYS
        ]

    def _reach(
        self, owners: ThreadTable, kind: AccessKind, block: int, arrays: list[Array]
    ) -> ArrayCoverage | None:
        array, tables = arrays[0], owners.seen_as(arrays[0])
        if tables is None:
            return None
        lowest, highest = (table.reshape(fold(table.shape)) for table in tables)
        rows, columns = lowest.shape
        strayed = next((other for other in arrays if other in owners.stray_counts), array)
        count, low, high = owners.stray_counts.get(strayed, (0, 0, 0))
        # Beyond the end of a transposed array, an address has no row and column.
        strays = owners.strays[strayed] if len(array.strides) < 2 else {}
        strays = {index: owner for index, owner in strays.items() if not 0 <= index < lowest.size}
        places = {(0, n) if rows == 1 else divmod(n, columns): owner for n, owner in strays.items()}
        focus = self._focus(lowest, highest, kind, strays)
        fills = not array.strides and columns * array.itemsize == owners.region.size
        return ArrayCoverage(
            tuple(dict.fromkeys(other.name for other in arrays)),
            owners.region.space,
            block,
            kind,
            tables[0].shape,
            rows,
            columns,
            rows == 1 and fills,
            int(np.count_nonzero(lowest != NO_THREAD)),
            int(np.count_nonzero(lowest != highest)),
            count,
            (low, high),
            overview(lowest, highest, self._launch.block_lanes),
            focus,
            window(lowest, highest, focus, places),
        )

    def _focus(
        self, lowest: Lanes, highest: Lanes, kind: AccessKind, strays: OutOfBoundsThreads
    ) -> tuple[int, int]:
        """Return the element to show in detail.

        It is the nearest out-of-bounds access, the first gap, a clash, or the end of the first
        block.
        """
        rows, columns = lowest.shape
        if strays:
            index = min(strays, key=lambda n: -n if n < 0 else n - lowest.size)
        elif (gaps := lowest == NO_THREAD).any():
            index = int((~gaps if gaps.flat[0] else gaps).argmax())
        elif kind == "write" and (clashes := lowest != highest).any():
            index = int(clashes.argmax())
        else:
            size = self._launch.block_lanes
            down, across = (edge // size != edge[0] // size for edge in (lowest[:, 0], lowest[0]))
            return int(down.argmax()), int(across.argmax())
        return (0, index) if rows == 1 else divmod(index, columns)
