"""Decides which lanes run next. The lowest-ranked block goes first, so branches reconverge."""

from __future__ import annotations

import operator
from collections.abc import Callable

from gpulearn.emulator.batch import EVERY_REGISTER, Batch
from gpulearn.emulator.calls import Subroutine
from gpulearn.emulator.cfg import Block, Guard, Operation
from gpulearn.emulator.decode import Program
from gpulearn.emulator.decode_context import UnsupportedError
from gpulearn.emulator.events import Observer, Site
from gpulearn.emulator.lanes import Group
from gpulearn.emulator.launch import WARP
from gpulearn.emulator.synchronization import Waiting, meet
from gpulearn.emulator.termination import Loops
from gpulearn.emulator.work_limit import STEP_OVERHEAD, Meter
from gpulearn.findings import Finding, KernelError, Kind, gap

_RANK = operator.attrgetter("rank")
MAX_DEPTH = 256  # a card's stack, 1 KiB for each thread by default, has run out long before


class Stepper(Observer):
    """An observer that runs each instruction itself, to see the registers before and after it."""

    def step(self, operation: Operation, batch: Batch) -> None:
        operation.step(batch)


class Scheduler:
    """One for the kernel, and one for each call of a subroutine, a level deeper."""

    def __init__(
        self,
        batch: Batch,
        program: Program,
        meter: Meter,
        addresses_at: Callable[[int], dict[str, int]],
        depth: int = 0,
    ) -> None:
        self.batch, self.program, self.meter = batch, program, meter
        self.addresses_at, self.depth = addresses_at, depth
        self.ready: dict[Block, Group] = {}
        self.waiting = Waiting(batch, self._execute)
        self.yielded: dict[Block, Group] = {}  # spinning, until everything else has had a turn
        self.unstarted: dict[Block, Group] = {}
        self.spinners: dict[Block, int] = {}
        self.loops = Loops(batch, meter, self.waiting)
        self.run_observers = [
            observer for observer in batch.observers if type(observer).on_run is not Observer.on_run
        ]
        self.stepper = next((one for one in batch.observers if isinstance(one, Stepper)), None)

    def run(self, entry: Block, waves: list[Group]) -> None:
        self.batch.call, self.unstarted = self._call, {entry: waves.pop(0)}
        try:
            self._run(entry, waves)
        except KeyboardInterrupt as interruption:
            if not self.depth:
                interruption.add_note(self.loops.whereabouts())
            raise
        finally:  # these lead back here, and would keep the batch's arrays until a collection
            del self.waiting.go
            vars(self.batch).pop("call", None)

    def _run(self, entry: Block, waves: list[Group]) -> None:
        while self.ready or self.waiting.groups or self.yielded or self.unstarted:
            if self.ready:
                block = min(self.ready, key=_RANK)
                self._arrive(block, self.ready.pop(block))
            elif self.waiting.groups and self.waiting.release_any():
                continue
            elif self.unstarted:
                self.ready, self.unstarted = self.unstarted, {entry: waves.pop(0)} if waves else {}
            elif self.yielded:
                self.ready, self.yielded = self.yielded, {}
            else:
                raise self.waiting.deadlock()
        self.loops.close()

    def _arrive(self, block: Block, group: Group) -> None:
        if self.waiting.groups:
            self.waiting.note_skips(block, group)
        if block.is_latch and self._yields(block, group):
            self.yielded[block] = group.union(self.yielded.get(block))
        elif block.team or ((block.is_barrier or block.members) and self._must_wait(block, group)):
            self.waiting.join(block, group)
        else:
            if block.is_barrier:
                self.waiting.note_exits(block, group)
            self._execute(block, group)

    def _must_wait(self, block: Block, group: Group) -> bool:
        """Return whether other lanes may have yet to reach a barrier or warp-level instruction."""
        if block.members and group.count == group.warps * WARP and not self.waiting.groups:
            return False
        return not self._is_everyone(group)

    def _is_everyone(self, group: Group) -> bool:
        return self.batch.live is not None and group.count == self.batch.live.count

    def _yields(self, latch: Block, group: Group) -> bool:
        """Count a turn of a loop. True if its lanes seem to wait for others, and must yield."""
        spins = self.loops.turn(latch, group, self.ready, self.yielded, self.unstarted)
        if not (latch.polls or spins) or self._is_everyone(group):
            return False
        if self.spinners.pop(latch, None) == group.count:
            return True
        self.spinners[latch] = group.count
        return False

    def _execute(self, block: Block, group: Group) -> None:
        batch = self.batch
        batch.active, batch.kept = group, 0
        for others in (self.ready, self.waiting.groups, self.yielded):
            for other in others:
                batch.kept |= other.live
        self.meter.spent += block.cost * (STEP_OVERHEAD + batch.size)
        if block.is_header or self.loops.watches:
            self.loops.note_run(block)
        for observer in self.run_observers:
            observer.on_run(block.tally, group)
        if block.is_barrier:
            for observer in batch.observers:
                observer.on_barrier(group, not self.depth and self._is_everyone(group))
        elif block.team and not block.team.waits:
            for observer in batch.observers:
                observer.on_named_barrier(group, block.team.number(batch), False)
        if block.members and batch.rendezvous is None:
            meet(batch, {block: group})
        try:
            for operation in block.operations:
                if operation.guard:
                    self._execute_guarded(operation, operation.guard, group)
                elif self.stepper:
                    self.stepper.step(operation, batch)
                else:
                    operation.step(batch)
        except UnsupportedError as error:
            what = f"the PTX instruction `{operation.site.instruction}`" + (
                f" ({error})" if str(error) else ""
            )
            raise gap(what, operation.site.at("")) from None
        self.meter.spent += batch.memory.serial_steps * STEP_OVERHEAD
        batch.memory.serial_steps = 0
        if block.guard is None:
            self._send(block.next, group)
            return
        site = block.branch_site or block.site
        taken = self._where(block.guard, group, site)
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
            for observer in self.run_observers:
                observer.on_run(operation.tally, part)
            if self.stepper:
                self.stepper.step(operation, batch)
            else:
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

    def _call(self, subroutine: Subroutine, actuals: list[int], site: Site) -> None:
        """The active lanes run a function to its end, with registers and locals of their own."""
        batch, depth = self.batch, self.depth + 1
        if depth > MAX_DEPTH or self.meter.is_spent():
            raise self._runaway(site, depth)
        saved = (batch.registers, batch.address_of, batch.live, batch.active, batch.kept)
        marks, batch.calls = batch.marks.copy(), batch.calls + 1
        addresses = self.addresses_at(depth) | dict(zip(subroutine.formals, actuals, strict=True))
        batch.registers, batch.address_of = list(self.program.registers), addresses.__getitem__
        batch.live = batch.active
        batch.marks.clear()
        inner = Scheduler(batch, self.program, self.meter, self.addresses_at, depth)
        inner.run(subroutine.blocks[0], [batch.active])
        batch.registers, batch.address_of, batch.live, batch.active, batch.kept = saved
        batch.marks.clear()
        batch.marks.update(marks)
        batch.call = self._call

    def _runaway(self, site: Site, depth: int) -> KernelError:
        batch = self.batch
        who = batch.launch.describe(batch.first_thread + batch.active.lanes[0])
        places = site.at(f"{who} is {depth - 1} calls deep")
        if depth <= MAX_DEPTH:
            return self.meter.too_much(None, places)
        message = f"a recursion in {batch.launch.kernel.name} goes over {MAX_DEPTH} calls deep"
        hint = (
            "On a GPU, a thread's stack is 1 KiB unless it is raised, and would overflow. Check "
            "that every call moves toward the base case, or write a loop."
        )
        return KernelError(Finding(Kind.ENDLESS_LOOP, message, places, hint))
