"""A recording as the JSON that `gpulearn run --report` writes."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from gpulearn.analysis.cards import EMULATED, CardModel
from gpulearn.analysis.profile import ASSUMPTIONS, LineProfile, profile_launch, profile_lines
from gpulearn.running.recording import Counted, Recording

FORMAT = 1


def report_json(recording: Recording, card: CardModel = EMULATED) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "launches": [_launch(counted, card) for counted in recording.launches],
        "findings": [finding.to_json() for finding in recording.findings],
        "peak_memory_bytes": recording.peak_memory_bytes,
        "card": card.name,
        "assumptions": ASSUMPTIONS,
    }


def _launch(counted: Counted, card: CardModel) -> dict[str, Any]:
    launch = counted.launch
    profile = profile_launch(launch, counted.counters, card)
    roofline, occupancy = profile.roofline, profile.occupancy
    return {
        "kernel": launch.kernel.name,
        "grid": launch.grid,
        "block": launch.block,
        "counters": dict(counted.counters),
        "finished": counted.finished,
        "registers": profile.registers,
        "spill_bytes": profile.spill_bytes,
        "shared_bytes": profile.shared_bytes,
        "occupancy": occupancy and occupancy.share,
        "occupancy_limit": occupancy and occupancy.limit,
        "flops": roofline.flops,
        "intensity": roofline.intensity,
        "intensity_if_cached": roofline.intensity_if_cached,
        "ridge": roofline.ridge,
        "bound": roofline.bound,
        "bound_if_cached": roofline.bound_if_cached,
        "lines": [_line(line) for line in profile_lines(counted.by_line)],
    }


def _line(line: LineProfile) -> dict[str, Any]:
    counts = asdict(line)
    place = counts.pop("location")
    return {"file": place["file"], "line": place["line"], **counts}
