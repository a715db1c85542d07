"""Advice on speed, from the counts of a launch that ran without a mistake.

Each rule speaks only if the waste is a real share of the launch, and if the kernel's author could
remove it. docs/findings.md lists the thresholds.
"""

from __future__ import annotations

from collections import Counter
from pathlib import PurePath

from gpulearn.analysis.advice.divergence import Divergence
from gpulearn.analysis.advice.local_memory import local_arrays, spills
from gpulearn.analysis.advice.precision import needless_float64
from gpulearn.analysis.advice.strides import bank_conflicts, uncoalesced
from gpulearn.analysis.traffic import Traffic
from gpulearn.emulator.launch import Launch
from gpulearn.findings import Finding, Location

__all__ = ["Divergence", "advise"]
_OWN_LANGUAGES = ("numba", "triton", "cuda")


def advise(
    launch: Launch, traffic: Traffic, totals: Counter[str], divergence: Divergence
) -> list[Finding]:
    kernel = launch.kernel
    if kernel.language not in _OWN_LANGUAGES or kernel.is_for_debugger:
        return []  # a library wrote it, or it is slow on purpose
    found = [
        *uncoalesced(launch, traffic, totals),
        *bank_conflicts(launch, traffic, totals),
        *divergence.advice(traffic),
        *needless_float64(launch, traffic, totals),
        *local_arrays(launch, traffic, totals),
        *spills(launch),
    ]
    return [finding for finding in found if any(map(_can_be_edited, finding.locations))]


def _can_be_edited(place: Location) -> bool:
    return not {"site-packages", "dist-packages"}.intersection(PurePath(place.file).parts)
