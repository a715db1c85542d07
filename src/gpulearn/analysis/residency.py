"""How many blocks of a launch the GPU holds at once."""

from __future__ import annotations

from gpulearn.analysis.cards import EMULATED
from gpulearn.analysis.occupancy import occupancy
from gpulearn.emulator.launch import MAX_BLOCK_THREADS, Launch
from gpulearn.ptx.assembler import resources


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
        raise launch.refusal("bad-launch", message, hint)
