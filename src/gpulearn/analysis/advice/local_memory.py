"""`local-memory`: a thread's own values lie in memory, where registers were expected."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from gpulearn.analysis.registers import needs_if_tight
from gpulearn.analysis.traffic import Traffic
from gpulearn.emulator.events import Site
from gpulearn.emulator.launch import Launch
from gpulearn.emulator.program import decode
from gpulearn.findings import Finding
from gpulearn.ptx.assembler import resources

SHARE = 0.2  # of the launch's requests to memory
FEW_SPILLS = 128  # bytes a thread: tuned kernels often spill a few registers
ARRAY_HINT = (
    "Local memory is private to a thread, but it is as far away as global memory. An array stays "
    "in registers only if it is small and every index is known when the kernel compiles. Give its "
    "loops a constant count, so that they unroll, or keep the data in shared memory."
)
RESCUED = " The assembler still finds registers for one this small, but not for a larger one."
SPILL_HINTS = {
    "triton": "Use a smaller block, or more warps (num_warps), so that each thread holds less.",
    "": "Keep fewer values alive at once, unroll less, or loosen the limit on registers.",
}


def local_arrays(launch: Launch, traffic: Traffic, totals: Counter[str]) -> Iterator[Finding]:
    kernel, ours = launch.kernel, Counter[Site]()
    # printf only stores there, and recursion has to use a stack.
    if not totals["local_load_requests"] or decode(kernel).subroutines:
        return
    for site, access in traffic.examples.items():
        if access.region.space == "local" and not site.in_library:
            counts = traffic.by_site[site]
            ours[site] = counts["local_load_requests"] + counts["local_store_requests"]
    spaces = ("global", "shared", "local")
    total = sum(totals[f"{space}_{way}_requests"] for space in spaces for way in ("load", "store"))
    loads = [site for site in ours if traffic.examples[site].transfer.kind == "read"]
    if not loads or ours.total() < SHARE * total:
        return
    needs = resources(kernel.ptx, kernel.entry)
    hint = ARRAY_HINT + RESCUED * bool(needs and not needs.stack_bytes)
    load = max(loads, key=ours.__getitem__)
    region = traffic.examples[load].region
    stores = [it for it in ours if it not in loads and traffic.examples[it].region is region]
    sites = {it.location: it for it in (*sorted(stores, key=ours.__getitem__)[-1:], load)}
    places = [
        at for it in sites.values() for at in it.at("reads it" if it is load else "writes it")
    ]
    name = region.arrays[0].name if region.arrays else "an array"
    message = (
        f"{kernel.name} indexes {name} at run time, which puts it in local memory: "
        f"{ours.total() / total:.0%} of its requests to memory"
    )
    places.sort(key=lambda place: place.line)
    yield Finding("local-memory", message, tuple(places), hint, "advice")


def spills(launch: Launch) -> Iterator[Finding]:
    needs, kernel = needs_if_tight(launch), launch.kernel
    if needs and needs.spill_bytes > FEW_SPILLS:
        message = (
            f"{kernel.name} needs more than its {needs.registers} registers, so each thread spills "
            f"{needs.spill_bytes:,} bytes to local memory"
        )
        site = decode(kernel).busiest[1]
        places = (site.at("holds the most values at once") if site else ()) + launch.caller
        hint = SPILL_HINTS.get(kernel.language, SPILL_HINTS[""])
        yield Finding("local-memory", message, places, hint, "advice")
