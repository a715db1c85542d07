"""`float64`: double-precision arithmetic in a kernel whose data is all narrower."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gpulearn.analysis.traffic import Traffic
from gpulearn.emulator.launch import Launch
from gpulearn.emulator.program import decode
from gpulearn.findings import Finding, Location

SHARE = 0.05  # of the launch's FLOPs. At 1/64 of the rate, even this takes most of the time
MOST_LINES = 3
COST = "Most cards run float64 at 1/32 or 1/64 of their float32 rate."
HINTS = {
    "numba": (
        "A Python float is a float64, whether a literal or an argument, and so is a float32 "
        "combined with an int64. Write float32(0.5), start a sum with float32(0), and pass "
        "np.float32(x)."
    ),
    "cuda": "A literal such as 0.5 is a double, and widens what it meets. Write 0.5f.",
    "triton": "Keep the values in tl.float32, unless the result needs the extra digits.",
}


def needless_float64(launch: Launch, traffic: Traffic, totals: Counter[str]) -> Iterator[Finding]:
    if not totals["flops_f64"] or not _has_only_narrow_data(launch):
        return
    by_line, all_flops = Counter[Location](), 0
    for whole, lanes, _ in traffic.runs():
        for tally in whole.parts or [whole]:
            site, flops = tally.site, tally.per_lane["flops_f64"] * lanes
            all_flops += flops + tally.per_lane["flops_f32"] * lanes
            # Numba's random numbers, and a float32 sine of a huge angle, use float64 on their own.
            if flops and site and site.location and not site.in_library:
                by_line[site.location] += flops
    if not by_line or by_line.total() < SHARE * all_flops:
        return
    lines = sorted(by_line.most_common(MOST_LINES), key=lambda item: item[0].line)
    places = tuple(replace(place, note=f"{flops:,} FLOPs in float64") for place, flops in lines)
    message = f"{launch.kernel.name} computes in float64, though none of its arrays is float64"
    yield Finding("float64", message, places, f"{COST} {HINTS[launch.kernel.language]}", "advice")


def _has_only_narrow_data(launch: Launch) -> bool:
    """With integer arrays alone, a float64 argument is taken to mean that float64 is wanted."""
    arguments = [array for array in launch.arrays if not array.symbol]
    if any(_may_hold_doubles(it.dtype, it.itemsize) for it in arguments):
        return False
    if any("float" in it.dtype or "complex" in it.dtype for it in arguments):
        return True
    parameters = decode(launch.kernel).function.parameters
    return bool(arguments) and not any(parameter.type == "f64" for parameter in parameters)


def _may_hold_doubles(dtype: str, itemsize: int) -> bool:
    return itemsize >= 8 and dtype not in ("int64", "uint64", "complex64")
