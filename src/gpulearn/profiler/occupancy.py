"""Computes how many blocks an SM holds at once, and refuses a launch that does not fit."""

from __future__ import annotations

import re
from dataclasses import dataclass

from gpulearn.emulator.decode import decode
from gpulearn.emulator.launch import MAX_BLOCK_THREADS, WARP, Launch
from gpulearn.findings import Kind
from gpulearn.ptx.ptxas import Resources, resources
from gpulearn.target import EMULATED, CardModel

# How many blocks one SM can hold at once, by the rules of the toolkit's `cuda_occupancy.h`.

REGISTERS_PER_SM = 65536
MAX_REGISTERS = 255  # for one thread
_PARTITIONS = 4  # each has a quarter of the registers, and holds whole warps
_REGISTER_GRANULE = 256


@dataclass(frozen=True)
class Occupancy:
    """`share` is of the warps that an SM could hold. `limit` names what keeps more blocks out."""

    blocks_per_sm: int
    share: float
    limit: str


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def warps_that_fit(registers: int) -> int:
    """In one SM's registers, if each thread has this many."""
    per_warp = round_up(max(registers, 1) * WARP, _REGISTER_GRANULE)
    return REGISTERS_PER_SM // _PARTITIONS // per_warp * _PARTITIONS


def occupancy(card: CardModel, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    warps, most_warps = -(-threads // WARP), card.threads_per_sm // WARP
    # From sm_80, the driver keeps 1 KiB of shared memory for each block.
    reserved, granule = (1024, 128) if card.capability >= 80 else (0, 256)
    shared = round_up(shared_bytes + reserved, granule)
    limits = {
        "threads": most_warps // warps,
        "blocks": card.blocks_per_sm,
        "registers": warps_that_fit(registers) // warps,
        "shared memory": card.shared_bytes_per_sm // max(shared, 1),
    }
    limit = min(limits, key=limits.__getitem__)
    return Occupancy(limits[limit], limits[limit] * warps / most_warps, limit)


# Asks the assembler about a kernel's registers, but only when they may run short.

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
        raise launch.refusal(Kind.BAD_LAUNCH, message, hint)


# How many blocks of a launch the GPU holds at once.


def resident_blocks(launch: Launch, registers: int = 0, static_shared_bytes: int = 0) -> int:
    """Return the number of resident blocks: an upper bound, unless the resources are given."""
    shared_bytes = launch.shared_bytes + static_shared_bytes
    per_sm = occupancy(EMULATED, launch.block_threads, registers, shared_bytes).blocks_per_sm
    return per_sm * EMULATED.multiprocessors


def exceeded_limit(launch: Launch) -> int | None:
    """Return the most blocks that a cooperative launch may have, if this one has more."""
    is_valid = 0 < launch.block_threads <= MAX_BLOCK_THREADS
    if not (launch.cooperative and is_valid and launch.blocks > EMULATED.multiprocessors):
        return None
    kernel = launch.kernel
    needs = None if kernel.is_for_debugger else resources(kernel.ptx, kernel.entry)
    most = resident_blocks(launch, *((needs.registers, needs.shared_bytes) if needs else ()))
    return most if launch.blocks > most else None


def check_residency(launch: Launch) -> None:
    """Refuse a cooperative launch whose blocks cannot all run at once, as the driver does."""
    if most := exceeded_limit(launch):
        message = (
            f"a cooperative launch of {launch.blocks:,} blocks is over the {most:,} that the GPU "
            "can hold at once"
        )
        hint = (
            "Blocks that wait for each other must all be resident. Launch fewer, and cover the "
            "data with a grid-stride loop."
        )
        raise launch.refusal(Kind.BAD_LAUNCH, message, hint)
