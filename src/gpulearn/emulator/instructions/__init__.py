"""The table of instructions. Importing a module of this package adds its entries."""

from gpulearn.emulator.instructions import (
    atomics,
    barriers,
    conversions,
    copies,
    floats,
    integers,
    logic,
    matrices,
    printing,
    transfers,
    warps,
)
from gpulearn.emulator.instructions.table import build

__all__ = [
    "atomics",
    "barriers",
    "build",
    "conversions",
    "copies",
    "floats",
    "integers",
    "logic",
    "matrices",
    "printing",
    "transfers",
    "warps",
]
