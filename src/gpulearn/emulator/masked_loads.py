"""What a masked Triton load with no `other` gives the lanes that it skips.

Triton leaves those values undefined, though its PTX happens to make them zero.
"""

from __future__ import annotations

import numpy as np

from gpulearn.emulator.batch import EVERY_REGISTER, Batch
from gpulearn.emulator.decode_context import Form, Step
from gpulearn.emulator.events import Transfer
from gpulearn.emulator.lanes import Group, Mask
from gpulearn.emulator.taint import Marks, merge
from gpulearn.ptx.syntax import TYPE_BYTES, Number, Register


def padding_step(form: Form) -> Step | None:
    """The step that follows such a load, or None if this instruction skips no lane."""
    guard, operands = form.instruction.guard, form.operands
    if not form.site.instruction.count(".global"):
        return None
    if form.instruction.opcode == "ld":
        return _after_load(form, guard) if guard else None
    return _after_copy(form) if len(operands) > 3 and isinstance(operands[3], Register) else None


def _doubts(batch: Batch, form: Form, skipped: Mask) -> Marks:
    doubts = (observer.on_padding(form.site, skipped) for observer in batch.observers)
    return merge(batch.shadows.mark(doubt, form.site) for doubt in doubts)


def _filler(batch: Batch, form: Form, size: int) -> np.ndarray:
    positions, byte = batch.launch.padding
    return np.full(size, byte if form.site.position in positions else 0, np.uint8)


def _after_load(form: Form, guard: Register) -> Step:
    read_guard, size = form.reader(guard, "pred"), TYPE_BYTES[form.type]
    writers = [form.writer(item, form.type) for item in form.items(0)]

    def step(batch: Batch) -> None:
        group, kept = batch.active, batch.kept
        if skipped := group.where(~read_guard(batch)):
            marks = _doubts(batch, form, skipped.mask)
            batch.active, batch.kept = skipped, EVERY_REGISTER
            for write in writers:
                write(batch, _filler(batch, form, size).view(f"u{size}"), marks)
            batch.active, batch.kept = group, kept

    return step


def _after_copy(form: Form) -> Step | None:
    """A pipelined load is a copy to shared memory, and its mask makes the source's size zero."""
    target, _, size, limit = form.operands[:4]
    if not isinstance(size, Number):
        return None
    (locate, offset), read_limit = form.address(target), form.reader(limit, "u32")
    transfer = Transfer(form.site, "write", "shared", np.uint32, size.value // 4, asynchronous=True)

    def step(batch: Batch) -> None:
        skipped: Group | None = batch.active.where(read_limit(batch) == 0)
        if skipped:
            shape, marks = (skipped.count, transfer.count), _doubts(batch, form, skipped.mask)
            values = np.broadcast_to(_filler(batch, form, size.value).view(np.uint32), shape)
            if marks is not None:
                marks = np.broadcast_to(skipped.pick(marks)[:, None], shape)
            batch.memory.store(transfer, locate(batch, skipped), offset, values, marks)

    return step
