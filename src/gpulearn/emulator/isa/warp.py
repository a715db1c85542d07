"""Instructions that the lanes of a warp run together: shuffles, votes, matches and reductions.

The scheduler holds lanes back until all who must take part have arrived.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.decode_context import Form, Step
from gpulearn.emulator.isa.table import decoder
from gpulearn.emulator.lanes import Group, Lanes, Rendezvous, ballot
from gpulearn.emulator.launch import WARP
from gpulearn.emulator.taint import Marks, merge
from gpulearn.findings import Finding, KernelError, Kind
from gpulearn.ptx.syntax import Number, Operand


def pooled(batch: Batch, marks: Marks, lanes: int) -> Marks:
    """A doubt about one lane's value reaches every lane that it is combined with."""
    return _pooled(batch.active, marks, lanes)


def _pooled(group: Group, marks: Marks, lanes: int) -> Marks:
    if marks is None:
        return None
    return np.where(group.mask, marks, 0).reshape(-1, lanes).max(axis=1).repeat(lanes)


def _exchange(
    form: Form, source: Operand, type_: str, mask: Operand
) -> Callable[[Batch], Rendezvous]:
    """Return a reader for the lanes that take part, with their masks and operands.

    From sm_70, those lanes may run different instructions of one kind.
    """
    read, marks, members = form.reader(source, type_), form.marks(source), form.reader(mask, "b32")
    form.members, form.exchanged = members, lambda batch: (read(batch), marks(batch))

    def participants(batch: Batch) -> Rendezvous:
        rendezvous, batch.rendezvous = batch.rendezvous, None
        return rendezvous or Rendezvous(batch.active, members(batch), read(batch), marks(batch))

    return participants


def _pooled_in_warps(met: Rendezvous) -> Marks:
    return _pooled(met.group, met.marks, WARP)


@decoder("bar.warp.sync")
def warp_barrier(form: Form) -> Step:
    participants = _exchange(form, Number(0), "b32", form.operands[0])

    def step(batch: Batch) -> None:
        participants(batch)

    return step


_SHUFFLES: dict[str, Callable[[Lanes, Lanes, Lanes], Lanes]] = {
    "up": lambda lane, b, segment: lane - b,
    "down": lambda lane, b, segment: lane + b,
    "bfly": lambda lane, b, segment: lane ^ b,
    "idx": lambda lane, b, segment: lane & segment | b & ~segment,
}


@decoder("shfl.sync", types=("b32",))
def shuffle(form: Form) -> Step:
    mode, (result, *in_range) = form.require(_SHUFFLES), form.items(0)
    participants = _exchange(form, form.operands[1], "s32", form.operands[4])
    read_b, read_c = (form.reader(item, "s32") for item in form.operands[2:4])
    write, write_in_range = form.writer(result, "b32"), [form.writer(p, "pred") for p in in_range]
    lane_marks = form.marks(*form.operands[2:])
    form.tally.per_warp["shuffles"] = 1

    def step(batch: Batch) -> None:
        group, lane, c = batch.active, batch.lane_ids.view(np.int32), read_c(batch)
        segment = c >> 8 & 31
        bound = lane & segment | c & 31 & ~segment
        wanted = _SHUFFLES[mode](lane, read_b(batch) & 31, segment)
        valid = wanted >= bound if mode == "up" else wanted <= bound
        source_lane = np.where(valid, wanted, lane)
        sources = np.arange(batch.size) - lane + source_lane
        met = participants(batch)
        values, marks = group.widen(met.values)[sources], met.marks
        if marks is not None:
            marks = group.widen(marks)[sources]
        named = met.masks.view(np.int32) >> source_lane & 1 != 0
        idle = group.mask & ~(met.group.mask[sources] & named)
        if idle.any():
            values[idle] = 0
            doubts = [o.on_idle_source(form.site, idle, sources) for o in batch.observers]
            marks = None if marks is None else np.where(idle, 0, marks)
            marks = merge([marks, *(batch.shadows.mark(doubt, form.site) for doubt in doubts)])
        write(batch, values, merge((marks, lane_marks(batch))))
        for write_flag in write_in_range:
            write_flag(batch, valid, None)

    return step


@decoder("vote.sync")
def vote(form: Form) -> Step:
    mode, (result, predicate, mask) = form.require(("all", "any", "uni", "ballot")), form.operands
    participants = _exchange(form, predicate, "pred", mask)
    write = form.writer(result, form.type)

    def step(batch: Batch) -> None:
        met = participants(batch)
        voters = met.group.warp_bits.repeat(WARP) & met.masks
        yes = ballot(met.group.widen(met.values)).repeat(WARP) & voters
        results = {"ballot": yes, "any": yes != 0, "all": yes == voters}
        results["uni"] = results["all"] | ~results["any"]
        write(batch, results[mode], _pooled_in_warps(met))

    return step


_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@decoder("redux.sync", types=("u32", "s32", "b32"))
def reduce_warp(form: Form) -> Step:
    combine, (result, source, mask) = _REDUCTIONS[form.require(_REDUCTIONS)], form.operands
    participants = _exchange(form, source, form.type, mask)
    write = form.writer(result, form.type)
    form.tally.per_warp["shuffles"] = 1

    def step(batch: Batch) -> None:
        met = participants(batch)
        group = met.group
        teams = group.lanes // WARP << 32 | group.pick(met.masks)
        order = np.argsort(teams, kind="stable")
        names, starts = np.unique(teams[order], return_index=True)
        values = group.pick(met.values)
        totals = combine.reduceat(values[order], starts, dtype=values.dtype)
        write(batch, group.spread(totals[np.searchsorted(names, teams)]), _pooled_in_warps(met))

    return step


@decoder("match.sync", types=("b32", "b64"))
def match(form: Form) -> Step:
    """Each lane learns which members hold its value. `.all` gives none, unless all of them do."""
    mode, (_, source, mask) = form.require(("any", "all")), form.operands
    participants = _exchange(form, source, form.type, mask)
    result, *flags = form.items(0)
    write, write_flags = form.writer(result, "b32"), [form.writer(it, "pred") for it in flags]

    def step(batch: Batch) -> None:
        met = participants(batch)
        values = met.group.widen(met.values).reshape(-1, WARP)
        present = met.group.warp_bits.repeat(WARP) & met.masks
        same = ballot(values[:, :, None] == values[:, None, :]) & present
        doubts = _pooled_in_warps(met)
        write(batch, same if mode == "any" else same * (same == present), doubts)
        for write_flag in write_flags:
            write_flag(batch, same == present, doubts)

    return step


@decoder("activemask", types=("b32",))
def active_mask(form: Form) -> Step:
    write = form.writer(form.operands[0], "b32")
    form.tally.per_warp["active_masks"] = 1
    return lambda batch: write(batch, batch.active.warp_bits.repeat(WARP), None)


def whole_warps(form: Form) -> None:
    """Mark an instruction that all 32 lanes of a warp must run together."""
    form.members = form.reader(Number(-1), "b32")
    form.require(("aligned",))


def full_warps(batch: Batch, form: Form) -> Group:
    """The active lanes of such an instruction."""
    group = batch.active
    if group.count != group.warps * WARP:
        message = (
            f"in {batch.launch.kernel.name}, only part of a warp runs {form.instruction.opcode}"
        )
        hint = "All 32 threads of a warp must run this instruction together."
        raise KernelError(Finding(Kind.DIVERGENT_BARRIER, message, form.site.at(""), hint))
    return group
