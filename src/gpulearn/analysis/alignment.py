"""Warns of a vector access that is aligned only because of where the compiler put its array.

One that is really misaligned stops the launch, as it does on a GPU.
"""

from __future__ import annotations

from gpulearn.analysis.check import Check
from gpulearn.emulator.events import VERBS, Access
from gpulearn.emulator.lazy import lazy
from gpulearn.emulator.placement import Placement, placements
from gpulearn.emulator.regions import Region
from gpulearn.findings import Finding


class Alignment(Check):
    @lazy
    def _placements(self) -> dict[str, Placement]:
        return placements(self.launch.kernel)

    def watches(self, region: Region) -> bool:
        """An access to a skewed array is aligned only if the kernel has adjusted the pointer."""
        place = self._placements.get(region.arrays[0].symbol) if region.arrays else None
        return place is not None and not place.skew

    def on_access(self, access: Access) -> None:
        array, transfer = access.region.arrays[0], access.transfer
        assured, width = self._placements[array.symbol].assured, transfer.width
        if width > assured and self.is_new(array.symbol):
            message = (
                f"{self.kernel} makes {width}-byte accesses to {array.name}, whose declaration "
                f"does not ensure {width}-byte alignment"
            )
            is_numba = self.launch.kernel.language == "numba"
            fix = f"alignment={width}" if is_numba else f"__align__({width})"
            hint = (
                "Its alignment depends on where the compiler puts it among the other variables, "
                f"and a GPU stops at a misaligned access. Declare it with {fix}."
            )
            note = f"{self.who(access.group.lanes[0])} {VERBS[transfer.kind]} {width} bytes"
            self.findings.append(
                Finding("misaligned", message, transfer.site.at(note), hint, "advice")
            )
