"""Decides which lanes run next. The lowest-ranked block goes first, so branches reconverge."""

from __future__ import annotations

import functools
import time

import numpy as np

from gpulearn.emulator.batch import EVERY_REGISTER, Batch
from gpulearn.emulator.events import Absence, Site
from gpulearn.emulator.flow import Block, Guard, Operation
from gpulearn.emulator.form import UnsupportedError
from gpulearn.emulator.lanes import Group, Mask
from gpulearn.emulator.launch import WARP
from gpulearn.findings import Finding, KernelError, gap

# Work is counted rather than timed, so that a limit means the same on every machine. A step costs
# as much as this many lanes, on top of the lanes that it has.
STEP_OVERHEAD = 2048
BACKSTOP_SECONDS = 1.5e-8  # of CPU time for a unit of work: several times the usual


class OutOfWorkError(Exception):
    def __init__(self, site: Site, lane: int) -> None:
        self.site, self.lane = site, lane


class Scheduler:
    def __init__(self, batch: Batch, entry: Block, work_limit: int) -> None:
        self.batch, self.work_limit, self.work = batch, work_limit, 0
        self.deadline = time.process_time() + 5 + work_limit * BACKSTOP_SECONDS
        self.ready: dict[Block, Group] = {entry: batch.active}
        self.waiting: dict[Block, Group] = {}  # for other lanes, at the start of the block
        self.yielded: dict[Block, Group] = {}  # spinning, until everything else has had a turn
        self.spinners: dict[Block, int] = {}
        self.skips: dict[int, tuple[Site, int]] = {}  # by thread block: who passed a barrier by

    def run(self) -> None:
        while self.ready or self.waiting or self.yielded:
            if self.ready:
                block = min(self.ready, key=lambda block: block.rank)
                self._arrive(block, self.ready.pop(block))
            elif not self._release_warps() and not self._release_blocks():
                if not self.yielded:
                    raise self._deadlock()
                self.ready, self.yielded = self.yielded, {}

    def _arrive(self, block: Block, group: Group) -> None:
        if self.waiting:
            self._note_skips(block, group)
        if block.is_latch and self._goes_round(block, group):
            self.yielded[block] = group.union(self.yielded.get(block))
        elif (block.is_barrier or block.members) and not self._is_everyone(group):
            self.waiting[block] = group.union(self.waiting.get(block))
            if block.members:
                self._release_warps()
            else:
                self._release_blocks()
        else:
            if block.is_barrier:
                self._note_exits(block, group)
            self._execute(block, group)

    def _is_everyone(self, group: Group) -> bool:
        return self.batch.live is not None and group.count == self.batch.live.count

    def _goes_round(self, latch: Block, group: Group) -> bool:
        """Count a turn of a loop. True if its lanes seem to wait for others, and must yield."""
        if self.work > self.work_limit or time.process_time() > self.deadline:
            raise OutOfWorkError(latch.site, int(group.lanes[0]))
        if not latch.polls or self._is_everyone(group):
            return False
        if self.spinners.pop(latch, None) == group.count:
            return True
        self.spinners[latch] = group.count
        return False

    def _execute(self, block: Block, group: Group) -> None:
        batch = self.batch
        batch.active, batch.kept = group, 0
        for others in (self.ready, self.waiting, self.yielded):
            for other in others:
                batch.kept |= other.live
        self.work += block.cost * (STEP_OVERHEAD + batch.size)
        for observer in batch.observers:
            observer.on_run(block.tally, group)
            if block.is_barrier:
                observer.on_barrier(group, self._is_everyone(group))
        try:
            for operation in block.operations:
                if operation.guard is None:
                    operation.step(batch)
                else:
                    self._execute_guarded(operation, operation.guard, group)
        except UnsupportedError as error:
            what = f"the PTX instruction `{operation.site.instruction}`" + (
                f" ({error})" if str(error) else ""
            )
            raise gap(what, operation.site.at("")) from None
        self.work += batch.memory.serial_steps * STEP_OVERHEAD
        batch.memory.serial_steps = 0
        site = block.branch_site or block.site
        taken = self._where(block.guard, group, site) if block.guard else None
        rest = group.without(taken)
        if taken and rest:
            for observer in batch.observers:
                observer.on_branch(site, taken, rest)
        self._send(block.taken, taken)
        self._send(block.next, rest)

    def _where(self, guard: Guard, group: Group, site: Site) -> Group | None:
        batch = self.batch
        if batch.marks:
            batch.shadows.use(batch.marks.get(guard.register), group, site, "branches on")
        holds = batch.registers[guard.register]
        return group.where(~holds if guard.negated else holds)

    def _execute_guarded(self, operation: Operation, guard: Guard, group: Group) -> None:
        batch, kept = self.batch, self.batch.kept
        if part := self._where(guard, group, operation.site):
            batch.active, batch.kept = part, kept if part is group else EVERY_REGISTER
            for observer in batch.observers:
                observer.on_run(operation.tally, part)
            operation.step(batch)
            batch.active, batch.kept = group, kept

    def _send(self, block: Block | None, group: Group | None) -> None:
        live = self.batch.live
        if group is None or live is None:
            return
        if block is None:
            self.batch.live = None if self._is_everyone(group) else live.without(group)
        else:
            group = group.union(self.ready.get(block))
            self.ready[block] = live if self._is_everyone(group) else group  # it has cached facts

    def _release(self, block: Block, which: Mask) -> bool:
        group = self.waiting[block]
        going = group.where(which)
        if going:
            if staying := group.without(going):
                self.waiting[block] = staying
            else:
                del self.waiting[block]
            self._execute(block, going)
        return going is not None

    def _release_warps(self) -> bool:
        """Let go the lanes whose warp-mates have all arrived or exited."""
        batch = self.batch
        for block, group in self.waiting.items():
            if block.members and batch.live:
                absent = (batch.live.warp_bits & ~group.warp_bits).repeat(WARP)
                if self._release(block, absent & block.members(batch).view(np.uint32) == 0):
                    return True
        return not self.ready and self._release_warp_syncs()

    def _release_warp_syncs(self) -> bool:
        """Lanes may meet at `__syncwarp` calls on different lines."""
        batch = self.batch
        syncs = {b: g for b, g in self.waiting.items() if b.site.instruction == "bar.warp.sync"}
        if len(syncs) < 2 or batch.live is None:
            return False
        present = functools.reduce(Group.union, syncs.values())
        absent = (batch.live.warp_bits & ~present.warp_bits).repeat(WARP)
        complete = {
            b: g.where(absent & b.members(batch) == 0) for b, g in syncs.items() if b.members
        }
        going = {block: group for block, group in complete.items() if group}
        if going:  # they meet before any of them goes on
            for observer in batch.observers:
                observer.on_warp_sync(functools.reduce(Group.union, going.values()))
        for block, group in going.items():
            self._release(block, group.mask)
        return bool(going)

    def _release_blocks(self) -> bool:
        """Let go the thread blocks whose running threads all wait at a barrier."""
        batch = self.batch
        barriers = {block: group for block, group in self.waiting.items() if block.is_barrier}
        arrived = {block: batch.per_block(group) for block, group in barriers.items()}
        total = sum(arrived.values(), batch.per_block(None))
        complete = (total > 0) & (total == batch.per_block(batch.live))
        if not complete.any():
            return False
        which = complete.repeat(batch.launch.block_lanes)
        for block, group in barriers.items():
            split = complete & (arrived[block] > 0) & (arrived[block] < total)
            if split.any():
                self._note_split(block, barriers, int(np.argmax(split)))
            elif going := group.where(which):
                self._note_exits(block, going)
        for block in barriers:
            self._release(block, which)
        return True

    def _lane_in(self, thread_block: int, mask: Mask) -> int | None:
        start = thread_block * self.batch.launch.block_lanes
        lanes = np.flatnonzero(mask[start : start + self.batch.launch.block_threads])
        return start + int(lanes[0]) if lanes.size else None

    def _report(self, absence: Absence) -> None:
        for observer in self.batch.observers:
            observer.on_absence(absence)

    def _note_split(self, block: Block, barriers: dict[Block, Group], thread_block: int) -> None:
        waiting = self._lane_in(thread_block, barriers[block].mask) or 0
        for other, group in barriers.items():
            missing = self._lane_in(thread_block, group.mask)
            if other.rank > block.rank and missing is not None:
                self._report(Absence(block.site, waiting, missing, elsewhere=other.site))

    def _note_exits(self, block: Block, group: Group) -> None:
        batch, threads = self.batch, self.batch.launch.block_threads
        if group.count == len(batch.blocks) * threads:
            return
        arrived = batch.per_block(group)
        short = np.flatnonzero((arrived > 0) & (arrived < threads)).tolist()
        for thread_block in [index for index in short if index in self.skips][:1] or short[:1]:
            waiting = self._lane_in(thread_block, group.mask) or 0
            exited = self._lane_in(thread_block, ~group.mask) or 0
            skipped, missing = self.skips.get(thread_block, (None, exited))
            self._report(Absence(block.site, waiting, missing, skipped=skipped))

    def _note_skips(self, block: Block, group: Group) -> None:
        """Remember lanes that work on past a barrier at which others of their block wait."""
        if block.memory_site is None:
            return
        for barrier, parked in self.waiting.items():
            if barrier.is_barrier and barrier is not block and barrier.reaches(block):
                both = (self.batch.per_block(parked) > 0) & (self.batch.per_block(group) > 0)
                for thread_block in np.flatnonzero(both).tolist():
                    lane = self._lane_in(thread_block, group.mask) or 0
                    self.skips.setdefault(thread_block, (block.memory_site, lane))

    def _deadlock(self) -> KernelError:
        launch, first = self.batch.launch, self.batch.first_thread
        places = [
            place
            for block, group in self.waiting.items()
            for place in block.site.at(f"{launch.describe(first + group.lanes[0])} waits")
        ]
        message = (
            f"in {launch.kernel.name}, threads of one warp wait for each other on different lines"
        )
        hint = (
            "Every thread named in the mask of a shuffle, vote or warp sync must reach it. "
            "Move it out of the branch, or name only the threads that take the branch."
        )
        return KernelError(Finding("divergent-barrier", message, tuple(places), hint))
