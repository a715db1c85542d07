"""Reads that race with an atomic by the letter, in idioms that are right whoever comes first."""

from __future__ import annotations

import functools

from gpulearn.emulator.events import Site, Transfer
from gpulearn.emulator.launch import Kernel
from gpulearn.emulator.program import decode

# These give the same result if what the thread read beforehand was out of date.
_FORGIVING = frozenset(("cas", "min", "max"))


def _operation(site: Site) -> frozenset[str]:
    opcode, *words = site.instruction.split(".")
    return _FORGIVING.intersection(words if opcode in ("atom", "red") else ())


@functools.lru_cache(maxsize=32)
def _atomics_to_come(kernel: Kernel) -> dict[Site, frozenset[str]]:
    to_come, later = {}, frozenset[str]()
    for block in reversed(decode(kernel).blocks):
        for operation in reversed(block.operations):
            later |= _operation(operation.site)
            if later:
                to_come[operation.site] = later
    return to_come


def is_a_first_guess(kernel: Kernel, read: Transfer, rival: Transfer) -> bool:
    """The read that starts a compare-and-swap loop, or in `if (x > *top) atomicMax(top, x)`."""
    return bool(_operation(rival.site) & _atomics_to_come(kernel).get(read.site, frozenset()))
