"""Barriers for a block. The scheduler holds lanes back until the barrier opens."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.decode_context import Form, Step, Team, UnsupportedError
from gpulearn.emulator.isa.table import decoder
from gpulearn.emulator.isa.warp import pooled
from gpulearn.ptx.syntax import Operand


def _as_barrier(form: Form, number_and_count: Sequence[Operand], *, waits: bool = True) -> None:
    form.take("cta")
    form.take("aligned")
    form.tally.per_warp["barriers"] = 1
    if len(number_and_count) > 1:
        number, count = (form.reader(operand, "u32") for operand in number_and_count)
        form.team = Team(number, count, waits)
    else:
        form.is_barrier = True


@decoder("bar.sync", "barrier.sync")
def barrier(form: Form) -> Step:
    _as_barrier(form, form.operands)
    return lambda batch: None


@decoder("bar.arrive", "barrier.arrive")
def arrive(form: Form) -> Step:
    _as_barrier(form, form.operands, waits=False)
    return lambda batch: None


@decoder("bar.red", "barrier.red")
def barrier_with_vote(form: Form) -> Step:
    if len(form.operands) > 3:
        raise UnsupportedError("a vote among part of a block")
    _as_barrier(form, form.operands[1:-1])
    kind, read = form.require(("popc", "and", "or")), form.reader(form.operands[-1], "pred")
    write, marks = form.writer(form.operands[0], form.type), form.marks(form.operands[-1])

    def step(batch: Batch) -> None:
        group, lanes = batch.active, batch.launch.block_lanes
        votes = batch.per_block(group.where(read(batch)))
        result = votes.astype(np.uint32) if kind == "popc" else votes > 0
        if kind == "and":
            result = votes == batch.per_block(group)
        write(batch, result.repeat(lanes), pooled(batch, marks(batch), lanes))

    return step
