"""What a read is for, judged from the code around it: a first guess, a signal, or plain data."""

from __future__ import annotations

import functools

from gpulearn.analysis.ordering import thread_of
from gpulearn.emulator.events import Site, Transfer
from gpulearn.emulator.lanes import Indices, Mask
from gpulearn.emulator.launch import Kernel, Launch
from gpulearn.emulator.program import decode
from gpulearn.emulator.repeats import steering

# These give the same result if what the thread read beforehand was out of date.
_FORGIVING = frozenset(("cas", "min", "max"))
_ARITHMETIC = ("add.", "sub.", "mul.", "fma.", "mad.", "min.", "max.", "st.global.")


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


def idiomatic(
    launch: Launch,
    read: Transfer,
    threads: Indices,
    rival: Transfer,
    stamps: Indices,
    is_later: bool,
) -> Mask | bool:
    """Which of these reads are right although they race with an atomic."""
    if rival.kind != "atomic":
        return False
    # The read that starts a compare-and-swap loop, or in `if (x > *top) atomicMax(top, x)`.
    if _operation(rival.site) & _atomics_to_come(launch.kernel).get(read.site, frozenset()):
        return True
    if launch.kernel.language != "triton" or not is_later:
        return False
    # A Triton program's own atomic follows its load, whichever threads carry them out.
    return thread_of(stamps) // launch.block_lanes == threads // launch.block_lanes


@functools.lru_cache(maxsize=32)
def volatile_data(kernel: Kernel) -> frozenset[Site]:
    """Volatile loads whose values are only computed with. They need a fence, as plain ones do."""
    blocks = decode(kernel).blocks
    operations = [operation for block in blocks for operation in block.operations]
    loads = [it for it in operations if it.site.instruction.startswith("ld.volatile")]
    if not loads:
        return frozenset()
    steers = steering(frozenset(blocks))
    sums = (it for it in operations if it.site.instruction.startswith(_ARITHMETIC))
    terms = {register for operation in sums for register in operation.reads}
    return frozenset(it.site for it in loads if terms & set(it.writes) - steers)
