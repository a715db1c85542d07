"""Runs a launch, a batch of blocks at a time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.events import Observer
from gpulearn.emulator.launch import Launch, check_shape
from gpulearn.emulator.layout import Layout
from gpulearn.emulator.memory import Memory
from gpulearn.emulator.program import Program, decode
from gpulearn.emulator.scheduler import OutOfWorkError, Scheduler
from gpulearn.findings import Finding, KernelError

BATCH_LANES = 16384  # enough to hide NumPy's cost for each call, and few enough to stay in cache
BATCH_BYTES = 128 << 20
DEFAULT_WORK_LIMIT = 30_000_000_000


def execute(
    launch: Launch,
    memory: Memory,
    observers: Sequence[Observer] = (),
    work_limit: int = DEFAULT_WORK_LIMIT,
) -> int:
    """Run a launch, and return the work it took. Raises `KernelError` where a GPU would stop."""
    program = decode(launch.kernel)
    _check_arguments(launch, program)
    layout = Layout(program, launch, memory)
    check_shape(launch, program.function.max_threads, layout.static_shared_bytes)
    block_bytes = layout.bytes_per_block() + launch.block_lanes * 4 * len(program.registers)
    step = max(1, min(BATCH_LANES // launch.block_lanes, BATCH_BYTES // max(block_bytes, 1)))
    work = 0
    for first in range(0, launch.blocks, step):
        blocks = range(first, min(first + step, launch.blocks))
        layout.start_batch(len(blocks))
        registers, symbols = list(program.registers), layout.addresses.__getitem__
        batch = Batch(launch, blocks, registers, layout.find, symbols, observers)
        for observer in observers:
            observer.on_batch(batch.first_thread, batch.size)
        scheduler = Scheduler(batch, program.blocks[0], work_limit - work)
        try:
            with np.errstate(all="ignore"):
                scheduler.run()
        except OutOfWorkError as error:
            # It is a loop's fault, unless earlier batches used up most of the limit.
            if scheduler.work > work or work + scheduler.work <= work_limit:
                raise _endless(launch, batch, error) from None
        work += scheduler.work
        if work > work_limit and (blocks.stop < launch.blocks or batch.live):
            message = f"this launch is too much work to emulate; it got to block {first:,}"
            hint = f"It has {launch.blocks:,} blocks. Launch only as many as the data needs."
            raise launch.refusal("unsupported", message, hint)
    return work


def _check_arguments(launch: Launch, program: Program) -> None:
    wanted = [parameter.size for parameter in program.function.parameters]
    if [len(argument) for argument in launch.arguments] != wanted:
        given = [len(argument) for argument in launch.arguments]
        message = f"its parameters take {wanted} bytes, and the arguments have {given}"
        raise launch.refusal("bad-argument", message)


def _endless(launch: Launch, batch: Batch, error: OutOfWorkError) -> KernelError:
    note = f"{launch.describe(batch.first_thread + error.lane)} is still here"
    message = f"a loop in {launch.kernel.name} was still running when its work limit ran out"
    hint = "Check that each turn moves toward the loop's end, and that the threads share the work."
    return KernelError(Finding("endless-loop", message, error.site.at(note), hint))
