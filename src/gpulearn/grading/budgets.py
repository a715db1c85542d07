"""Compares an answer's counters with the budgets that the reference solution sets."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gpulearn.emulator.launch import WARP, Launch
from gpulearn.findings import Finding, Kind, Location
from gpulearn.grading.counters import ASSEMBLED_LABELS, label
from gpulearn.grading.spec import Budget
from gpulearn.grading.verdict import Spending
from gpulearn.profiler.profile import profile_launch
from gpulearn.ptx.ptxas import resources
from gpulearn.ptx.sass import bytes_in_flight, sass
from gpulearn.sanitizer.inspection import LaunchReport
from gpulearn.target import EMULATED
from gpulearn.workers.forks import WorkerFaultError

# The counters that come from the assembler and the launch's shape, and not from running it.
#
# Assembling takes longer than most launches, so they are worked out only for a budget that names
# one.

_LEAST_IS_WORST = ("resident_warps", "bytes_in_flight")


def assembled_counts(names: Iterable[str], launches: Sequence[Launch]) -> dict[str, int]:
    """For each name that is such a counter, its value in the worst of the launches."""
    return {
        name: _count(name, _worst(name, launches))
        for name in names
        if name in ASSEMBLED_LABELS and launches
    }


def explanation(name: str, launches: Sequence[Launch]) -> str:
    """Which kernel had the worst count, and what it needs. Empty for any other counter."""
    if name not in ASSEMBLED_LABELS or not launches:
        return ""
    launch = _worst(name, launches)
    if name == "bytes_in_flight":
        return f". That is in the machine code of {launch.kernel.name}"
    profile = profile_launch(launch, {})
    words = (
        f". {launch.kernel.name} has {profile.registers} registers a thread, and "
        f"{launch.block_threads:,} threads and {profile.shared_bytes:,} bytes of shared memory "
        "a block"
    )
    if name == "resident_warps" and profile.occupancy:
        words += f". What keeps more blocks out is the SM's limit on {profile.occupancy.limit}"
    return words


def _worst(name: str, launches: Sequence[Launch]) -> Launch:
    return (min if name in _LEAST_IS_WORST else max)(launches, key=lambda it: _count(name, it))


def _count(name: str, launch: Launch) -> int:
    kernel = launch.kernel
    if name == "bytes_in_flight":
        if listing := sass(kernel.ptx, kernel.entry):
            return bytes_in_flight(listing)
    elif name == "resident_warps":
        if occupancy := profile_launch(launch, {}).occupancy:
            return occupancy.blocks_per_sm * -(-launch.block_threads // WARP)
    elif needs := resources(kernel.ptx, kernel.entry, EMULATED.capability):
        return needs.registers if name == "registers" else needs.stack_bytes
    raise WorkerFaultError(f"ptxas could not assemble {kernel.name}, and a budget depends on it")


# A counter that tells a tree in shared memory from one thread's loop, at any block size.

COUNTER = "busiest_thread_shared_percent"


def serial_counts(names: Iterable[str], reports: Sequence[LaunchReport]) -> dict[str, int]:
    """Return the busiest thread's shared-memory accesses, as a percentage of its block's size.

    A loop over one slot for each thread comes to about 100. Only the launch that loads the most
    counts, since a last pass over a few partial results may well use a tiny block.
    """
    if COUNTER not in names or not reports:
        return {}
    main = max(reports, key=lambda report: report.counters.get("global_load_sectors", 0))
    accesses = main.counters.get("busiest_thread_shared_accesses", 0)
    return {COUNTER: 100 * accesses // main.launch.block_threads}


# Holds an answer's counters against the reference solution's.

Counts = Mapping[str, int]


def spend(budget: Budget, used: Counts, reference: Counts) -> Spending:
    theirs = reference.get(budget.counter, 0)
    bound = budget.factor * (1 if budget.is_fixed else theirs)
    limit = (math.ceil if budget.is_floor else math.floor)(bound)
    return Spending(budget.counter, used.get(budget.counter, 0), theirs, limit, budget.is_floor)


def overspent(
    budget: Budget, spending: Spending, by_line: Mapping[Location, Counts], detail: str = ""
) -> Finding:
    """Names the line that spent the most, where the counter has lines."""
    message = (
        f"{spending.used:,} {label(budget.counter)}, where the reference has "
        f"{spending.reference:,} and the budget is "
        f"{'at least' if budget.is_floor else 'at most'} {spending.limit:,}{detail}"
    )
    shares = {place: counts.get(budget.counter, 0) for place, counts in by_line.items()}
    heaviest = sorted(filter(shares.get, shares), key=lambda place: -shares[place])[:1]
    places = tuple(replace(place, note=f"{shares[place]:,} of them") for place in heaviest)
    is_named = budget.names_line and not budget.is_floor
    return Finding(Kind.OVER_BUDGET, message, places if is_named else (), budget.hint)
