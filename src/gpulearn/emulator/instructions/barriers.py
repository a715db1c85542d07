"""Barriers for a block. The scheduler holds lanes back until the barrier opens."""

from __future__ import annotations

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.form import Form, Step, UnsupportedError
from gpulearn.emulator.instructions.table import decoder
from gpulearn.emulator.instructions.warps import pooled


def _as_barrier(form: Form, barrier_and_count: int) -> None:
    form.take("cta")
    form.take("aligned")
    if barrier_and_count > 1:
        raise UnsupportedError("a barrier for part of a block")
    form.is_barrier = True
    form.tally.per_warp["barriers"] = 1


@decoder("bar.sync", "barrier.sync")
def barrier(form: Form) -> Step:
    _as_barrier(form, len(form.operands))
    return lambda batch: None


@decoder("bar.red", "barrier.red")
def barrier_with_vote(form: Form) -> Step:
    _as_barrier(form, len(form.operands) - 2)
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
