"""How many blocks one SM can hold at once, by the rules of the toolkit's `cuda_occupancy.h`."""

from __future__ import annotations

from dataclasses import dataclass

from gpulearn.analysis.cards import CardModel
from gpulearn.emulator.launch import WARP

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
