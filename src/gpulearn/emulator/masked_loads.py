"""Taints the lanes that a masked Triton load with no `other` skips.

Triton leaves those values undefined, though its PTX happens to make them zero.
"""

from __future__ import annotations

import numpy as np

from gpulearn.emulator.batch import EVERY_REGISTER, Batch
from gpulearn.emulator.decode_context import DecodeContext, Step
from gpulearn.emulator.events import Transfer
from gpulearn.emulator.lanes import ActiveMask, Mask
from gpulearn.emulator.taint import Taint, merge
from gpulearn.ptx.syntax import TYPE_BYTES, Number, Register


def masked_load_step(context: DecodeContext) -> Step | None:
    """Return the step that follows such a load, or None if this instruction skips no lane."""
    guard, operands = context.instruction.guard, context.operands
    if not context.site.instruction.count(".global"):
        return None
    if context.instruction.opcode == "ld":
        return _after_load(context, guard) if guard else None
    return _after_copy(context) if len(operands) > 3 and isinstance(operands[3], Register) else None


def _masked_taint(batch: Batch, context: DecodeContext, skipped: Mask) -> Taint:
    taint_sources = (observer.on_masked_load(context.site, skipped) for observer in batch.observers)
    return merge(batch.tracker.label(taint_source, context.site) for taint_source in taint_sources)


def _filler(batch: Batch, context: DecodeContext, size: int) -> np.ndarray:
    positions, byte = batch.launch.padding
    return np.full(size, byte if context.site.position in positions else 0, np.uint8)


def _after_load(context: DecodeContext, guard: Register) -> Step:
    read_guard, size = context.reader(guard, "pred"), TYPE_BYTES[context.type]
    writers = [context.writer(item, context.type) for item in context.items(0)]

    def step(batch: Batch) -> None:
        group, live_out = batch.active, batch.live_out
        if skipped := group.where(~read_guard(batch)):
            taint = _masked_taint(batch, context, skipped.mask)
            batch.active, batch.live_out = skipped, EVERY_REGISTER
            for write in writers:
                write(batch, _filler(batch, context, size).view(f"u{size}"), taint)
            batch.active, batch.live_out = group, live_out

    return step


def _after_copy(context: DecodeContext) -> Step | None:
    """Handle a pipelined load: a copy to shared memory, whose mask makes the source size 0."""
    target, _, size, limit = context.operands[:4]
    if not isinstance(size, Number):
        return None
    (locate, offset), read_limit = context.address(target), context.reader(limit, "u32")
    transfer = Transfer(
        context.site, "write", "shared", np.uint32, size.value // 4, asynchronous=True
    )

    def step(batch: Batch) -> None:
        skipped: ActiveMask | None = batch.active.where(read_limit(batch) == 0)
        if skipped:
            shape, taint = (
                (skipped.count, transfer.count),
                _masked_taint(batch, context, skipped.mask),
            )
            values = np.broadcast_to(_filler(batch, context, size.value).view(np.uint32), shape)
            if taint is not None:
                taint = np.broadcast_to(skipped.pick(taint)[:, None], shape)
            batch.memory.store(transfer, locate(batch, skipped), offset, values, taint)

    return step
