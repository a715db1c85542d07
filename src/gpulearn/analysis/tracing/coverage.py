"""Who reached each element of each array: an overview of it all, and one spot in full detail.

While a launch runs this takes 8 bytes for each element, as the race check does. What is kept of it
has a fixed size.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpulearn.analysis.tracing.grids import NOBODY, Patch, fold, overview, window
from gpulearn.analysis.tracing.owners import Owners, Strays
from gpulearn.emulator.events import Access, AccessKind, Observer, Overrun
from gpulearn.emulator.lanes import Indices, Lanes
from gpulearn.emulator.launch import Array, Launch
from gpulearn.emulator.regions import Region

MOST_ARRAYS = 32  # counting an array's reads and its writes apart


@dataclass(frozen=True)
class Reach:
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
    overview: Patch
    focus: tuple[int, int]
    window: Patch

    @property
    def size(self) -> int:
        return self.rows * self.columns


def is_amiss(reach: Reach, among: list[Reach]) -> bool:
    """It leaves its array, or it reads more of a shared array than was written."""
    same = (it for it in among if (it.names, it.block) == (reach.names, reach.block))
    written = sum(it.touched for it in same if it.kind != "read")
    return bool(reach.strays) or (reach.space == "shared" and reach.touched > written)


class Coverage(Observer):
    """Of shared memory it follows the first block's, and the last's, which has the ragged end."""

    def __init__(self, launch: Launch) -> None:
        self._launch, self._first_thread = launch, 0
        self._owners: dict[tuple[Region, AccessKind, int], Owners] = {}

    def on_batch(self, first_thread: int, lanes: int) -> None:
        self._first_thread = first_thread

    def on_access(self, access: Access) -> None:
        region, transfer = access.region, access.transfer
        for owners, part, threads in self._parts(region, transfer.kind, access.group.lanes):
            starts = access.starts[part]
            owners.add(starts % region.stride if region.stride else starts, threads, transfer.width)

    def on_overrun(self, overrun: Overrun) -> None:
        transfer = overrun.transfer
        for owners, part, threads in self._parts(overrun.region, transfer.kind, overrun.lanes):
            owners.add_strays(overrun.offsets[part], threads, transfer.width)

    def _parts(
        self, region: Region, kind: AccessKind, lanes: Indices
    ) -> Iterator[tuple[Owners, slice, Indices]]:
        launch, size = self._launch, self._launch.block_lanes
        if region.space not in ("global", "shared") or not launch.kernel.is_users(region.space):
            return
        for block in sorted({0, launch.blocks - 1}) if region.space == "shared" else [0]:
            part = slice(None)
            if region.space == "shared":
                first = block * size - self._first_thread
                part = slice(*np.searchsorted(lanes, (first, first + size)))
            threads, key = lanes[part] + self._first_thread, (region, kind, block)
            if launch.kernel.language == "triton":
                threads -= threads % size
            if threads.size and key not in self._owners and len(self._owners) < MOST_ARRAYS:
                self._owners[key] = Owners(region)
            if threads.size and key in self._owners:
                yield self._owners[key], part, threads

    def finish(self) -> list[Reach]:
        """Shared memory is the first block's, unless only the last's shows something amiss."""
        reaches = []
        for (_, kind, block), owners in self._owners.items():
            alike: dict[object, list[Array]] = defaultdict(list)
            for array in owners.arrays:
                alike[array.address, array.shape, array.strides, array.itemsize].append(array)
            if len(alike) == 1:  # a kernel that is given a bare pointer may rightly look behind it
                is_numba = self._launch.kernel.language == "numba"
                owners.add_view_strays(owners.arrays[0], behind_too=is_numba)
            found = (self._reach(owners, kind, block, arrays) for arrays in alike.values())
            reaches += [it for it in found if it and (it.touched or it.strays)]
        shared = [it for it in reaches if it.space == "shared"]
        block = min((it.block for it in shared if is_amiss(it, shared)), default=0)
        return [it for it in reaches if it.space == "global" or it.block == block][:MOST_ARRAYS]

    def _reach(
        self, owners: Owners, kind: AccessKind, block: int, arrays: list[Array]
    ) -> Reach | None:
        array, tables = arrays[0], owners.seen_as(arrays[0])
        if tables is None:
            return None
        lowest, highest = (table.reshape(fold(table.shape)) for table in tables)
        rows, columns = lowest.shape
        strayed = next((it for it in arrays if it in owners.stray_counts), array)
        count, low, high = owners.stray_counts.get(strayed, (0, 0, 0))
        # Beyond the end of a transposed array, an address has no row and column.
        strays = owners.strays[strayed] if len(array.strides) < 2 else {}
        strays = {index: who for index, who in strays.items() if not 0 <= index < lowest.size}
        places = {(0, n) if rows == 1 else divmod(n, columns): who for n, who in strays.items()}
        focus = self._focus(lowest, highest, kind, strays)
        fills = not array.strides and columns * array.itemsize == owners.region.size
        return Reach(
            tuple(dict.fromkeys(it.name for it in arrays)),
            owners.region.space,
            block,
            kind,
            tables[0].shape,
            rows,
            columns,
            rows == 1 and fills,
            int(np.count_nonzero(lowest != NOBODY)),
            int(np.count_nonzero(lowest != highest)),
            count,
            (low, high),
            overview(lowest, highest, self._launch.block_lanes),
            focus,
            window(lowest, highest, focus, places),
        )

    def _focus(
        self, lowest: Lanes, highest: Lanes, kind: AccessKind, strays: Strays
    ) -> tuple[int, int]:
        """The nearest overrun, or the first gap, or a clash, or the end of the first block."""
        rows, columns = lowest.shape
        if strays:
            index = min(strays, key=lambda n: -n if n < 0 else n - lowest.size)
        elif (gaps := lowest == NOBODY).any():
            index = int((~gaps if gaps.flat[0] else gaps).argmax())
        elif kind == "write" and (clashes := lowest != highest).any():
            index = int(clashes.argmax())
        else:
            size = self._launch.block_lanes
            down, across = (edge // size != edge[0] // size for edge in (lowest[:, 0], lowest[0]))
            return int(down.argmax()), int(across.argmax())
        return (0, index) if rows == 1 else divmod(index, columns)
