"""Finds the mistakes that a kernel's PTX has lost, by running its instrumented build.

The marks in that build change how it is optimized, so it runs apart from the launch that is
counted, on the same memory, and is then undone.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from gpulearn.analysis.experiments import Experiments
from gpulearn.analysis.unset import Unset
from gpulearn.emulator.events import Doubt, Site
from gpulearn.emulator.lanes import Lanes, Mask
from gpulearn.emulator.launch import Launch, Position
from gpulearn.emulator.machine import execute
from gpulearn.emulator.program import decode
from gpulearn.emulator.regions import Region
from gpulearn.findings import Finding, KernelError, distinct
from gpulearn.ptx.marks import OPCODES

WORK_FACTOR, WORK_FLOOR = 16, 1_000_000_000  # against the work of the launch itself
AXIS = (
    "Nothing stops that on a GPU: the thread reaches another row, or another part of the array. "
    "Check each index against its axis. cuda.grid(2) gives x first, which is usually the column."
)


class _Marks(Unset):
    """Doubts what the marks point out. The launch itself has had every other check."""

    def watches(self, region: Region) -> bool:
        return False

    def on_outside_axis(
        self, site: Site, name: str, axis: int, which: Mask, indices: Lanes, extents: Lanes
    ) -> Doubt | None:
        def explain(lane: int) -> Finding:
            index, extent = int(indices[lane]), int(extents[lane])
            message = (
                f"{self.kernel} indexes outside axis {axis} of {name}, which is {extent:,} long"
            )
            index -= extent * (index < 0)  # as it was before it wrapped
            note = f"{self.who(lane)} has index {index}"
            return Finding("out-of-bounds", message, site.at(note), AXIS)

        return Doubt(which, explain)

    def on_unset_register(self, site: Site, lanes: int) -> None:
        return None

    def on_idle_source(self, site: Site, which: Mask, sources: Lanes) -> None:
        return None

    def on_use(self, finding: Finding, site: Site, how: str) -> None:
        use, position = site.location, self.padded.get(finding)
        if use and (use.file, use.line) not in finding.lines:
            note = "uses the index" if finding.kind == "out-of-bounds" else f"{how} what came of it"
            finding = replace(finding, locations=finding.locations + site.at(note))
        if position:
            self.padded[finding] = position
        if self.is_new(finding.message):
            self.findings.append(finding)


def instrumented_findings(counted: Experiments, known: Sequence[Finding]) -> list[Finding]:
    """Return the errors of the instrumented build, less those of a kind that is `known` already."""
    kernel = counted.launch.kernel
    kinds = {finding.kind for finding in known if finding.severity == "error"}
    if not kernel.instrumented or "out-of-bounds" in kinds:
        return []
    launch = replace(counted.launch, kernel=replace(kernel, ptx=kernel.instrumented))
    marks, work = _Marks(launch, []), 0
    # A fault here either follows from a finding, or is no mistake in the real build.
    with contextlib.suppress(KernelError):
        program = decode(launch.kernel)
        bodies = [program.blocks, *(part.blocks for part in program.subroutines.values())]
        sites = (step.site for blocks in bodies for block in blocks for step in block.operations)
        if not any(site.instruction.partition(".")[0] in OPCODES for site in sites):
            return []  # they are in another kernel of the module
        limit = max(WORK_FLOOR, WORK_FACTOR * counted.work)
        with counted.afresh() as (footprint, _):
            work = execute(
                launch, counted.memory, [marks, footprint], limit, together=counted.together
            )
    new = [finding for finding in distinct(marks.findings) if finding.kind not in kinds]
    return [
        finding
        for finding in new
        if finding not in marks.padded
        or not work
        or _matters(counted, launch, work, marks.padded[finding])
    ]


def _matters(counted: Experiments, launch: Launch, work: int, position: Position) -> bool:
    """Whether other undefined values change the instrumented build's own results."""
    with counted.afresh() as (footprint, _):
        execute(launch, counted.memory, [footprint], 2 * work, together=counted.together)
        return replace(counted, launch=launch, run=footprint, work=work).padding_matters(position)
