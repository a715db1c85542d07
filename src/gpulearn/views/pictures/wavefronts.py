"""Which lanes each wavefront of an access to shared memory serves."""

from __future__ import annotations

from dataclasses import dataclass

from gpulearn.analysis.traffic import BANKS
from gpulearn.emulator.launch import WARP

WORD = 4
Wavefront = dict[int, list[int]]  # the lanes that it serves, by the first bank of their address


@dataclass(frozen=True)
class Phase:
    """Lanes that are served together. Every wavefront after their first is a conflict."""

    lanes: range
    wavefronts: list[Wavefront]


def phases(starts: dict[int, int], width: int) -> list[Phase]:
    """Deals the lanes, with their byte offsets, into the wavefronts that `traffic` counts."""
    unit = max(width, WORD)
    items = {lane: start // unit for lane, start in starts.items()}
    size = BANKS * WORD // unit
    if any(all(items.get(lane ^ bit, it) == it for lane, it in items.items()) for bit in (1, 2)):
        size = min(2 * size, WARP)
    found = []
    for lanes in (range(first, first + size) for first in range(0, WARP, size)):
        queues: dict[int, list[int]] = {}
        wavefronts: list[Wavefront] = []
        for lane in filter(items.__contains__, lanes):
            bank = items[lane] * unit // WORD % BANKS
            if items[lane] not in (queue := queues.setdefault(bank, [])):
                queue.append(items[lane])
            if (turn := queue.index(items[lane])) == len(wavefronts):
                wavefronts.append({})
            wavefronts[turn].setdefault(bank, []).append(lane)
        found += [Phase(lanes, wavefronts)] * bool(wavefronts)
    return found
