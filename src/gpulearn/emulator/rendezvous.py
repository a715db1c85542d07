"""Brings together the lanes of a warp-level primitive, and checks their member masks."""

from __future__ import annotations

import functools

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.flow import Block
from gpulearn.emulator.lanes import FULL_MASK, Group, Lanes, Mask, Rendezvous
from gpulearn.emulator.launch import WARP

Meeting = dict[Block, Group]  # the lanes at each instruction. Usually there is only one.

OWN_MASK = (
    "Every thread that runs a warp-level primitive must be named in its mask. A GPU often gives "
    "the intended result anyway, but does not promise to. Use 0xffffffff if the whole warp runs "
    "it, or keep the other threads out with a branch."
)
SAME_MASK = (
    "All the threads named in a mask must pass that same mask. To split a warp into groups, give "
    "each group the mask of its own lanes."
)


def _merged(meeting: Meeting, values: list[Lanes]) -> Lanes:
    """Give each lane the value from its own instruction."""
    if len(values) == 1:
        return values[0]
    return np.select([group.mask for group in meeting.values()], values, values[0].dtype.type(0))


def member_masks(batch: Batch, meeting: Meeting) -> Lanes:
    return _merged(meeting, [block.members(batch) for block in meeting if block.members])


def gather_operands(batch: Batch, meeting: Meeting) -> Rendezvous:
    """Read every instruction's operand, before any of them runs."""
    operands = [block.exchanged(batch) for block in meeting if block.exchanged]
    marks = None
    if any(found is not None for _, found in operands):
        clean = np.zeros(1, np.int64)
        marks = _merged(meeting, [clean if found is None else found for _, found in operands])
    values = _merged(meeting, [values for values, _ in operands])
    group = functools.reduce(Group.union, meeting.values())
    return Rendezvous(group, member_masks(batch, meeting), values, marks)


def meet(batch: Batch, meeting: Meeting) -> None:
    """Tell the observers that these lanes have met, and of any mask that PTX does not allow."""
    group, masks = functools.reduce(Group.union, meeting.values()), member_masks(batch, meeting)
    if masks.size > 1 or masks[0] != FULL_MASK:
        _check_masks(batch, meeting, group, group.widen(masks))
    is_barrier = next(iter(meeting)).site.instruction == "bar.warp.sync"
    if len(meeting) > 1 and not is_barrier:
        _check_iterations(batch, meeting)
    for observer in batch.observers:
        (observer.on_warp_sync if is_barrier else observer.on_warp_primitive)(group, masks)


def _check_iterations(batch: Batch, meeting: Meeting) -> None:
    """Find lanes of one warp at two copies of a call, which only an unrolled loop makes."""
    copies: dict[object, Group] = {}
    for block, group in meeting.items():
        instruction = block.operations[0].instruction
        place = block.site.location
        if instruction is None or place is None or place.text.count("_sync(") > 1:
            continue  # the line table does not tell two calls on one line apart
        other = copies.setdefault(instruction.lines, group)
        both = ((other.warp_bits != 0) & (group.warp_bits != 0)).repeat(WARP)
        if other is not group and both.any():
            lane, mate = (int((part.mask & both).argmax()) for part in (other, group))
            for observer in batch.observers:
                observer.on_mixed_iterations(block.site, lane, mate)


def _check_masks(batch: Batch, meeting: Meeting, group: Group, masks: Lanes) -> None:
    def report(which: Mask, what: str, hint: str) -> None:
        lane = int(which.argmax())
        site = next(block.site for block, part in meeting.items() if part.mask[lane])
        words = f"in lane {lane % WARP} passes the mask {masks[lane]:#010x}, {what}"
        for observer in batch.observers:
            observer.on_undefined(site, lane, words, hint)

    outside = group.mask & (masks >> batch.lane_ids & 1 == 0)
    if outside.any():
        report(outside, "which leaves out that lane", OWN_MASK)
        return
    present = np.where(group.mask, masks & group.warp_bits.repeat(WARP), 0).reshape(-1, WARP)
    # They agree if each mask is that of its lowest lane, and no two different masks overlap.
    lowest = np.bitwise_count(present ^ present - 1).astype(np.int64) - 1
    leaders = np.where(lowest == np.arange(WARP), present, 0)
    differs = (np.take_along_axis(present, lowest, axis=1) != present).ravel() & group.mask
    overlaps = np.bitwise_count(leaders).sum(axis=1) != np.bitwise_count(group.warp_bits)
    if not differs.any():
        widest = np.bitwise_count(present) == np.bitwise_count(present).max(axis=1, keepdims=True)
        differs = (widest & overlaps[:, None]).ravel()
    if differs.any():
        report(differs, "and a lane named there passes another", SAME_MASK)
