"""`cp.async`. The bytes move at once; observers hear when each lane has waited for them."""

from __future__ import annotations

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.events import Transfer
from gpulearn.emulator.form import Form, Step, UnsupportedError
from gpulearn.emulator.instructions.table import decoder
from gpulearn.emulator.instructions.transfers import describe, ignore_cache_hints
from gpulearn.emulator.lanes import Lanes
from gpulearn.ptx.syntax import Number, Register


@decoder("cp.async.shared.global")
def copy(form: Form) -> Step:
    operands = form.operands[:-1] if "L2::cache_hint" in form.unclaimed else form.operands
    ignore_cache_hints(form)
    target, source, size, *limit = operands
    if not isinstance(size, Number) or any(
        isinstance(x, Register) and x.type == "pred" for x in limit
    ):
        raise UnsupportedError
    words = size.value // 4
    whole = describe(form, "read", "global", np.uint32, words)
    write = describe(form, "write", "shared", np.uint32, words, asynchronous=True)
    (locate_target, to), (locate_source, start) = form.address(target), form.address(source)
    read_limit = form.reader(limit[0] if limit else size, "u32")
    form.tally.per_warp["async_copies"] = 1

    def step(batch: Batch) -> None:
        group, limits = batch.active, read_limit(batch)
        values, marks = np.zeros((group.count, words), np.uint32), None  # the rest is zero-filled
        for transfer, word, wanted in _pieces(whole, group.widen(limits), group.mask):
            if part := group.where(wanted):
                found, doubts = batch.memory.load(
                    transfer, locate_source(batch, part), start + 4 * word
                )
                where = (group.pick(wanted), slice(word, word + transfer.count))
                values[where] = found
                if doubts is not None:
                    marks = np.zeros(values.shape, np.int64) if marks is None else marks
                    marks[where] = doubts
        for access in batch.memory.store(write, locate_target(batch, group), to, values, marks):
            pending = np.ones(access.group.count, bool)
            batch.copies_in_flight.append((access, access.group.pick(batch.commits), pending))

    return step


def _pieces(whole: Transfer, limits: Lanes, active: Lanes) -> list[tuple[Transfer, int, Lanes]]:
    """The reads to make: the whole copy for most lanes, single words for those that want less."""
    pieces = [(whole, 0, limits >= whole.width)]
    partial = active & (limits > 0) & (limits < whole.width)
    if partial.any():
        if (limits[partial] % 4).any():
            raise UnsupportedError("a source size that is not a multiple of 4")
        word = Transfer(whole.site, "read", "global", whole.dtype)
        pieces += [(word, index, partial & (limits > 4 * index)) for index in range(whole.count)]
    return pieces


def _commit(batch: Batch) -> None:
    batch.commits = batch.commits + batch.active.mask


def _wait(batch: Batch, may_remain: int) -> None:
    flying = []
    for access, commit, pending in batch.copies_in_flight:
        pick = access.group.pick
        landed = pending & pick(batch.active.mask) & (commit < pick(batch.commits) - may_remain)
        if landed.any():
            for observer in batch.observers:
                observer.on_landing(access, landed)
        if (pending := pending & ~landed).any():
            flying.append((access, commit, pending))
    batch.copies_in_flight = flying


@decoder("cp.async.commit_group")
def commit_group(form: Form) -> Step:
    return _commit


@decoder("cp.async.wait_group")
def wait_group(form: Form) -> Step:
    read = form.reader(form.operands[0], "u32")
    return lambda batch: _wait(batch, int(read(batch)[0]))


@decoder("cp.async.wait_all")
def wait_all(form: Form) -> Step:
    def step(batch: Batch) -> None:
        _commit(batch)
        _wait(batch, 0)

    return step
