"""The table of instructions. Importing a module of this package adds its entries."""

from gpulearn.emulator.isa import (
    atomic,
    barrier,
    comparison,
    cp_async,
    cvt,
    floating_point,
    instrumentation,
    integer,
    load_store,
    logic_and_shift,
    mbarrier,
    misc,
    mma,
    system_calls,
    warp,
    wmma,
)
from gpulearn.emulator.isa.table import build

__all__ = [
    "atomic",
    "barrier",
    "build",
    "comparison",
    "cp_async",
    "cvt",
    "floating_point",
    "instrumentation",
    "integer",
    "load_store",
    "logic_and_shift",
    "mbarrier",
    "misc",
    "mma",
    "system_calls",
    "warp",
    "wmma",
]
