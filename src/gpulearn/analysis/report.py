"""Runs one launch under every check and counter."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from gpulearn.analysis.barriers import Barriers
from gpulearn.analysis.bounds import Bounds
from gpulearn.analysis.check import Check
from gpulearn.analysis.footprint import Footprint
from gpulearn.analysis.race_messages import Race
from gpulearn.analysis.races import Races
from gpulearn.analysis.tracing.touches import Touch
from gpulearn.analysis.tracing.trace import Trace, Tracer
from gpulearn.analysis.traffic import Traffic
from gpulearn.analysis.unset import Unset
from gpulearn.emulator.events import Observer, Site
from gpulearn.emulator.lanes import Mask
from gpulearn.emulator.launch import Launch
from gpulearn.emulator.machine import DEFAULT_WORK_LIMIT, execute
from gpulearn.emulator.memory import Bytes, Memory
from gpulearn.findings import Finding, KernelError, Location, distinct

MAX_PRINTED = 1 << 20  # characters in a launch; a card's buffer has a limit too


@dataclass(frozen=True)
class LaunchReport:
    """`stopped` is the finding that would have ended the kernel on a GPU, if there was one.

    `read`, `written` and `before` (the old data of what was written) are keyed by address.
    """

    launch: Launch
    findings: list[Finding]
    stopped: Finding | None
    counters: Counter[str]
    by_line: dict[Location, Counter[str]]
    work: int
    printed: str
    read: dict[int, Mask]
    written: dict[int, Mask]
    before: dict[int, Bytes]
    touches: list[Touch]
    races: list[Race] = field(default_factory=list)
    trace: Trace = field(default_factory=Trace)  # empty, unless it was asked for


class _Outcomes(Check):
    """Collects the doubts that turned out to matter, and what the kernel printed."""

    printed = ""

    def on_use(self, finding: Finding, site: Site, how: str) -> None:
        lines = {(place.file, place.line) for place in finding.locations}
        use = site.location
        if finding.kind != "race" and use and (use.file, use.line) not in lines:
            if self.is_new(finding.cause):
                places = finding.locations + site.at(f"{how} what came of it")
                self.findings.append(replace(finding, locations=places))
        else:
            self.findings.append(finding)

    def on_print(self, text: str) -> None:
        if len(self.printed) < MAX_PRINTED:
            self.printed += text


def inspect_launch(
    launch: Launch,
    memory: Memory,
    *,
    work_limit: int = DEFAULT_WORK_LIMIT,
    trace: bool = False,
    progress: Callable[[Launch, int], None] | None = None,
) -> LaunchReport:
    """Run a launch on `memory`. `trace` keeps who touched what, for pictures."""
    earlier: Races | None = None
    while True:
        findings: list[Finding] = []
        races, outcomes = Races(launch, findings, earlier), _Outcomes(launch, findings)
        traffic, footprint, tracer = Traffic(), Footprint(), Tracer(launch) if trace else None
        checks = [check(launch, findings) for check in (Bounds, Barriers, Unset)]
        # A read that races may also seem unset. The race is the cause, so it is doubted first.
        observers: list[Observer] = [races, *checks, outcomes, traffic, footprint]
        observers += tracer.observers if tracer else []
        stopped, work = None, work_limit
        try:
            work = execute(launch, memory, observers, work_limit)
        except KernelError as error:
            stopped = error.finding
        if stopped or not races.suspects:
            break
        footprint.undo()
        earlier = races
    counters = traffic.totals()
    counters.update(launches=1, threads=launch.blocks * launch.block_threads)
    traced = tracer.finish() if tracer else Trace()
    return LaunchReport(
        launch,
        distinct([*findings, stopped] if stopped else findings),
        stopped,
        counters,
        traffic.by_line(),
        work,
        outcomes.printed,
        footprint.bytes_read(),
        footprint.bytes_written(),
        {region.address: data for region, data in footprint.before.items()},
        traced.touches,
        races.examples(),
        traced,
    )
