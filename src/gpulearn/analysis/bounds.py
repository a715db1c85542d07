"""Reports accesses outside their array, with one finding for each line."""

from __future__ import annotations

import math
from collections import defaultdict

from gpulearn.analysis.check import Check
from gpulearn.emulator.events import VERBS, Overrun
from gpulearn.emulator.launch import Launch
from gpulearn.findings import Finding

UNNOTICED = "A GPU seldom notices: the thread reaches whatever lies next to the array."
GUARD = "Is there a guard that keeps spare threads from this line, and does it cover every index?"
MASK = "The mask on this line must be false for every offset outside the array."


class Bounds(Check):
    def __init__(self, launch: Launch, findings: list[Finding]) -> None:
        super().__init__(launch, findings)
        self._by_line: dict[object, list[tuple[str, Overrun]]] = defaultdict(list)
        self._positions: dict[object, int] = {}

    def on_overrun(self, overrun: Overrun) -> None:
        site = overrun.transfer.site
        if not self.is_new(site):
            return
        line = site.location or site
        self._by_line[line].append((self.who(overrun.lanes[0]), overrun))
        position = self._positions.setdefault(line, len(self.findings))
        self.findings[position : position + 1] = [self._describe(self._by_line[line])]

    def _describe(self, overruns: list[tuple[str, Overrun]]) -> Finding:
        """A write does more harm than a read, so it leads. The same thread's other slips follow."""
        who, worst = min(overruns, key=lambda item: item[1].transfer.kind == "read")
        deeds = {
            (
                it.transfer.kind,
                it.region,
            ): f"{VERBS[it.transfer.kind]} {it.region.element(_offset(it))}"
            for thread, it in reversed(overruns)
            if thread == who
        }
        region, offset = worst.region, _offset(worst)
        array, size = region.array_at(offset), f"{region.size} bytes"
        if array and array.shape and math.prod(array.shape) * array.itemsize == region.size:
            size = " × ".join(map(str, array.shape)) + f" element{'s' * (array.shape != (1,))}"
        verb, side = (
            VERBS[worst.transfer.kind],
            "before the start" if offset < 0 else "past the end",
        )
        message = f"{self.kernel} {verb} {side} of {region.name_at(offset)}, which has {size}"
        hint = f"Compare the index with the size that the {region.space} array was given."
        if region.space == "shared" and region.size == self.launch.shared_bytes:
            hint = (
                "This array gets its size from the launch, in bytes: `shared_mem=` in CuPy, or "
                "the fourth number in Numba's brackets."
            )
        if region.space == "global":
            hint = f"{UNNOTICED} {MASK if self.launch.kernel.language == 'triton' else GUARD}"
        note = f"{who} {', '.join(reversed(deeds.values()))}"
        return Finding("out-of-bounds", message, worst.transfer.site.at(note), hint)


def _offset(overrun: Overrun) -> int:
    """The first byte outside. A wide access may start inside."""
    offset = int(overrun.offsets[0])
    return overrun.region.size if 0 <= offset < overrun.region.size else offset
