"""`mbarrier`: a barrier in shared memory, at which threads arrive first and wait later.

An arrival is a release and an update. A wait that succeeds acquires the phases that have ended.
The word holds the arrivals still pending, then those that each phase expects, and the phase on top.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.decode_context import Form, Step
from gpulearn.emulator.events import Fence, Signal
from gpulearn.emulator.isa.cp_async import land
from gpulearn.emulator.isa.load_store import columns, describe, fence, signal
from gpulearn.emulator.isa.table import decoder, elementwise
from gpulearn.emulator.lanes import Indices, Lanes
from gpulearn.emulator.taint import Marks, merge
from gpulearn.ptx.syntax import Number, Operand

COUNT_BITS, PHASE_BIT = 20, 63
COUNT = (1 << COUNT_BITS) - 1
_RELEASE = Fence(block_scope=True, acquires=False)


def _space(form: Form) -> str | None:
    form.take("cta")
    return form.take("shared")


@decoder("mbarrier.init")
def initialise(form: Form) -> Step:
    transfer = describe(form, "write", _space(form), np.uint64)
    (locate, offset), read = form.address(form.operands[0]), columns(form, form.items(1), "u32")

    def step(batch: Batch) -> None:
        counts, marks = read(batch, batch.active)
        words = counts.astype(np.uint64) << COUNT_BITS | counts
        batch.memory.store(transfer, locate(batch, batch.active), offset, words, marks)

    return step


@decoder("mbarrier.inval")
def invalidate(form: Form) -> Step:
    """The word was ordinary memory all along."""
    _space(form)
    return lambda batch: None


def _arrival(
    form: Form, address: Operand, count: Operand, drops: bool
) -> Callable[[Batch], tuple[Lanes, Marks]]:
    """Arrives `count` times for each active lane, and gives the word as it was before."""
    # To the checks it is a write: unlike an atomic, it tells a thread nothing of the others.
    transfer = describe(form, "write", _space(form), np.uint64, coherent=True)
    (locate, offset), read = form.address(address), columns(form, [count], "u32")

    def arrive(batch: Batch) -> tuple[Lanes, Marks]:
        counts, marks = read(batch, batch.active)

        def combine(old: Lanes, members: Indices) -> Lanes:
            count = counts[members, 0].astype(np.uint64)
            new = old - (count << COUNT_BITS | count if drops else count)
            next_phase = (new | new >> COUNT_BITS & COUNT) ^ 1 << PHASE_BIT
            return np.where(new & COUNT, new, next_phase)

        fence(batch, _RELEASE)
        pattern, own = locate(batch, batch.active), None if marks is None else marks[:, 0]
        old, found = batch.memory.update(transfer, pattern, offset, combine, own, False)
        completes = (combine(old, np.arange(old.size)) ^ old) >> PHASE_BIT != 0
        addresses = pattern.addresses + offset
        signal(batch, Signal(transfer, batch.active, addresses, True, completes=completes))
        return old, found

    return arrive


@decoder("mbarrier.arrive", "mbarrier.arrive_drop")
def arrive(form: Form) -> Step:
    form.take("noComplete")
    form.take("release")
    token, address, count, *_ = *form.operands, Number(1)
    arrival = _arrival(form, address, count, "arrive_drop" in form.instruction.modifiers)
    write = form.writer(token, "b64")

    def step(batch: Batch) -> None:
        (old, marks), spread = arrival(batch), batch.active.spread
        write(batch, spread(old), None if marks is None else spread(marks))

    return step


@decoder("cp.async.mbarrier.arrive")
def arrive_after_copies(form: Form) -> Step:
    """Without `.noinc` it first adds the arrival that it makes, which leaves the count as it is."""
    arrival = _arrival(form, form.operands[0], Number(1 if form.take("noinc") else 0), False)

    def step(batch: Batch) -> None:
        land(batch, -1)
        arrival(batch)

    return step


@decoder("mbarrier.test_wait")
def has_phase_ended(form: Form) -> Step:
    form.take("acquire")
    result, address, phase = form.operands
    type_, shift = ("b32", 0) if form.take("parity") else ("b64", PHASE_BIT)
    transfer = describe(form, "read", _space(form), np.uint64, coherent=True)
    (locate, offset), read = form.address(address), form.reader(phase, type_)
    write, phase_marks = form.writer(result, "pred"), form.marks(phase)
    form.polls = True

    def step(batch: Batch) -> None:
        group, pattern = batch.active, locate(batch, batch.active)
        words, marks = batch.memory.load(transfer, pattern, offset)
        ended = group.spread(words[:, 0]) >> PHASE_BIT != read(batch) >> shift & 1
        marks = None if marks is None else group.spread(marks[:, 0])
        write(batch, ended, merge((marks, phase_marks(batch))))
        addresses, none = pattern.addresses + offset, np.zeros(group.count, bool)
        signal(batch, Signal(transfer, group, addresses, reads=group.pick(ended), completes=none))

    return step


@decoder("mbarrier.pending_count")
def pending_count(form: Form) -> Step:
    return elementwise(form, lambda token: (token & COUNT).astype(np.uint32), ["u32", "b64"])
