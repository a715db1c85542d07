"""Reports accesses outside their array."""

from __future__ import annotations

import math

from gpulearn.analysis.check import Check
from gpulearn.emulator.events import VERBS, Overrun
from gpulearn.findings import Finding

HINTS = {
    "global": "A GPU seldom notices: the thread reaches whatever lies next to the array. ",
    "shared": "Compare the index with the size that the shared array was given.",
    "local": "Compare the index with the size that the local array was given.",
}
GUARDS = {
    "triton": "Look at the mask on this line: it must be false for every offset past the end.",
    "": "Look at the test that keeps spare threads away from this line.",
}


class Bounds(Check):
    def on_overrun(self, overrun: Overrun) -> None:
        transfer, region = overrun.transfer, overrun.region
        if not self.is_new(transfer.site):
            return
        offset = int(overrun.offsets[0])
        if 0 <= offset < region.size:  # a wide access that starts inside
            offset = region.size
        array = region.array_at(offset)
        size = f"{region.size} bytes"
        if array and array.shape and math.prod(array.shape) * array.itemsize == region.size:
            size = " × ".join(map(str, array.shape)) + f" element{'s' * (array.shape != (1,))}"
        verb, side = VERBS[transfer.kind], "before the start" if offset < 0 else "past the end"
        message = f"{self.kernel} {verb} {side} of {region.name_at(offset)}, which has {size}"
        note = f"{self.who(overrun.lanes[0])} {verb} {region.element(offset)}"
        hint = HINTS.get(region.space, "")
        if region.space == "global":
            hint += GUARDS.get(self.launch.kernel.language, GUARDS[""])
        self.findings.append(Finding("out-of-bounds", message, transfer.site.at(note), hint))
