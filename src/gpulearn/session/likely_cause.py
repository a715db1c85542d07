"""When a script fails its own check and no kernel made a mistake, looks for the likely cause."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpulearn.emulator.launch import Array, Launch
from gpulearn.emulator.memory import POISON, Memory
from gpulearn.emulator.regions import Region
from gpulearn.findings import Finding, Kind
from gpulearn.sanitizer.numerics import precision_advice
from gpulearn.session.recording import Recording

RECENT = 50  # launches
HINT = (
    "The script failed after this, and fresh device memory holds whatever was there before. Check "
    "that the grid covers all of the array: round the number of blocks up, and compare the grid's "
    "axes with the array's."
)


def likely_cause(recording: Recording, memory: Memory) -> Finding | None:
    """Return a result that was left partly unwritten, or else arithmetic of reduced precision."""
    if finding := _unwritten_result(recording, memory):
        return finding
    if any(finding.kind == Kind.NON_FINITE for finding in recording.findings):
        return None
    latest = {counted.launch.kernel: counted for counted in recording.launches[-RECENT:]}
    advice = (precision_advice(kernel, counted.by_line) for kernel, counted in latest.items())
    return next(filter(None, advice), None)


def _unwritten_result(recording: Recording, memory: Memory) -> Finding | None:
    """To leave part of an array unwritten is often right, so this is never asked of a good run."""
    for counted in reversed(recording.launches[-RECENT:]):
        for array in counted.launch.arrays:
            if array.address in counted.outputs and (
                finding := _unwritten(counted.launch, array, memory)
            ):
                return finding
    return None


def _unwritten(launch: Launch, array: Array, memory: Memory) -> Finding | None:
    allocation = memory.find(array.address)
    if allocation is None or array.strides or not array.shape:
        return None
    start, size = array.address - allocation.address, int(np.prod(array.shape)) * array.itemsize
    data = allocation.data[start : start + size]
    unset = np.flatnonzero(data[: data.size & ~3].view(np.uint32) == POISON)
    if not unset.size:
        return None
    region = Region("global", array.address, data, data.size, 1, (array,))
    count, first = unset.size * 4 // array.itemsize, region.element(int(unset[0]) * 4)
    message = (
        f"{launch.kernel.name} left {count:,} of the {size // array.itemsize:,} elements of "
        f"{array.name} unwritten, the first being {first}"
    )
    places = tuple(replace(place, note="launched it") for place in launch.caller)
    return Finding(Kind.UNINITIALIZED_READ, message, places, HINT)
