"""Asks the assembler about a kernel's registers, but only when they may run short."""

from __future__ import annotations

import re

from gpulearn.analysis.occupancy import MAX_REGISTERS, REGISTERS_PER_SM, warps_that_fit
from gpulearn.emulator.launch import MAX_BLOCK_THREADS, WARP, Launch
from gpulearn.emulator.program import decode
from gpulearn.ptx.assembler import Resources, resources

_CAPPED = re.compile(r"\.maxnreg|\.minnctapersm")


def needs_if_tight(launch: Launch) -> Resources | None:
    """Assembling takes far longer than most launches, and most kernels have room to spare."""
    kernel, program = launch.kernel, decode(launch.kernel)
    threads = max(launch.block_lanes, program.function.max_threads or 0, 1)
    allowed = min(MAX_REGISTERS, REGISTERS_PER_SM // threads)
    # The assembler holds more than must be live, as it moves loads forward.
    if 1.5 * program.busiest[0] + 24 < allowed and not _CAPPED.search(kernel.ptx):
        return None
    return resources(kernel.ptx, kernel.entry)


def check_registers(launch: Launch) -> None:
    """Refuse a block whose registers do not fit in one SM, as a card does."""
    kernel, warps = launch.kernel, launch.block_lanes // WARP
    if (
        not warps_that_fit(MAX_REGISTERS) < warps <= MAX_BLOCK_THREADS // WARP
        or kernel.is_for_debugger
    ):
        return
    needs = needs_if_tight(launch)
    if needs and (most := warps_that_fit(needs.registers)) < warps:
        message = (
            f"{launch.block_threads:,} threads of {needs.registers} registers each need more than "
            f"the {REGISTERS_PER_SM:,} that a block can have"
        )
        hint = (
            'A GPU says "too many resources requested for launch". Use blocks of at most '
            f"{most * WARP} threads, or cap the registers: max_registers in Numba, "
            "__launch_bounds__ in CUDA C++."
        )
        raise launch.refusal("bad-launch", message, hint)
