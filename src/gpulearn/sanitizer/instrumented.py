"""Finds the mistakes that a kernel's PTX has lost, by running its instrumented build.

The marks in that build change how it is optimized, so it runs apart from the launch that is
counted, on the same memory, and is then undone.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from gpulearn.emulator.events import Doubt, Observer, Site
from gpulearn.emulator.execution import execute
from gpulearn.emulator.lanes import Lanes, Mask
from gpulearn.emulator.launch import Kernel, Launch, Position
from gpulearn.emulator.regions import Region
from gpulearn.findings import Finding, KernelError, Kind, distinct, our_fault
from gpulearn.ptx.instrumentation import OPCODES, index_slice
from gpulearn.ptx.parser import parse
from gpulearn.ptx.syntax import Instruction
from gpulearn.sanitizer.initcheck import Unset
from gpulearn.sanitizer.replay import Experiments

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
            return Finding(Kind.OUT_OF_BOUNDS, message, site.at(note), AXIS)

        return Doubt(which, explain)

    def on_unset_register(self, site: Site, lanes: int) -> None:
        return None

    def on_idle_source(self, site: Site, which: Mask, sources: Lanes) -> None:
        return None

    def on_use(self, finding: Finding, site: Site, how: str) -> None:
        use, position = site.location, self.padded.get(finding)
        if use and (use.file, use.line) not in finding.lines:
            note = (
                "uses the index" if finding.kind == Kind.OUT_OF_BOUNDS else f"{how} what came of it"
            )
            finding = replace(finding, locations=finding.locations + site.at(note))
        if position:
            self.padded[finding] = position
        if self.is_new(finding.message):
            self.findings.append(finding)


class _Screen(Observer):
    """Notes whether any index leaves its axis, whether or not it is used."""

    is_clear = True

    def on_outside_axis(
        self, site: Site, name: str, axis: int, which: Mask, indices: Lanes, extents: Lanes
    ) -> None:
        self.is_clear = False


def instrumented_findings(counted: Experiments, known: Sequence[Finding]) -> list[Finding]:
    """Return the errors of the instrumented build, less those of a kind that is `known` already."""
    kinds = {finding.kind for finding in known if finding.severity == "error"}
    if not counted.launch.kernel.instrumented or Kind.OUT_OF_BOUNDS in kinds:
        return []
    launch = _with_ptx(counted.launch, counted.launch.kernel.instrumented)
    try:
        return _new_findings(counted, launch, kinds)
    except Exception as error:
        return [our_fault(error, f"while checking {launch.kernel.name}", launch.caller)]


def _new_findings(counted: Experiments, launch: Launch, kinds: set[str]) -> list[Finding]:
    marks, work = _Marks(launch, []), 0
    # A fault here either follows from a finding, or is no mistake in the real build.
    with contextlib.suppress(KernelError):
        if not _has_marks(launch.kernel) or _is_cleared_by_slice(counted, launch):
            return []
        with counted.afresh() as (footprint, _):
            work = _run(counted, launch, marks, footprint)
    return [
        finding
        for finding in distinct(marks.findings)
        if finding.kind not in kinds
        and (
            not (work and finding in marks.padded)
            or _matters(counted, launch, marks.padded[finding])
        )
    ]


def _with_ptx(launch: Launch, ptx: str) -> Launch:
    return replace(launch, kernel=replace(launch.kernel, ptx=ptx))


def _run(counted: Experiments, launch: Launch, *observers: Observer) -> int:
    limit = max(WORK_FLOOR, WORK_FACTOR * counted.work)
    return execute(launch, counted.memory, observers, limit, together=counted.together)


def _has_marks(kernel: Kernel) -> bool:
    """Those of the module may all be in its other kernels."""
    functions = parse(kernel.ptx).functions.values()
    return any(
        isinstance(item, Instruction) and item.opcode in OPCODES
        for function in functions
        if function.name == kernel.entry or not function.is_kernel
        for item in function.body
    )


def _is_cleared_by_slice(counted: Experiments, launch: Launch) -> bool:
    screen, ptx = _Screen(), index_slice(launch.kernel.ptx, launch.kernel.entry)
    if ptx is not None:
        _run(counted, _with_ptx(launch, ptx), screen)
    return ptx is not None and screen.is_clear


def _matters(counted: Experiments, launch: Launch, position: Position) -> bool:
    """Whether other undefined values change the instrumented build's own results."""
    with counted.afresh() as (footprint, _):
        work = _run(counted, launch, footprint)
        return replace(counted, launch=launch, run=footprint, work=work).padding_matters(position)
