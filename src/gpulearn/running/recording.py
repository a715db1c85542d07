"""What is kept of a run: every launch's counts, each finding once, and a few launches whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from gpulearn.analysis.report import LaunchReport
from gpulearn.analysis.traffic import accumulate
from gpulearn.emulator.launch import Kernel, Launch
from gpulearn.emulator.memory import SLOT_BITS
from gpulearn.findings import Finding, Location
from gpulearn.frontends.timeline import Timeline

MOST_EXHIBITS = 24


@dataclass(frozen=True)
class Counted:
    """A launch and its counts. One that `finished` ran to its end."""

    launch: Launch
    counters: Counter[str]
    by_line: dict[Location, Counter[str]]
    finished: bool
    outputs: tuple[int, ...] = ()  # the addresses of the arguments that it wrote to


@dataclass
class KernelTotals:
    """All the launches of one compiled kernel. `largest` is the one that ran most instructions."""

    largest: Counted
    launches: int = 0
    counters: Counter[str] = field(default_factory=Counter)


class Recording:
    """`exhibits` are the launches worth drawing: a kernel's first, and any with a new finding."""

    def __init__(self, on_finding: Callable[[Finding], None] = lambda finding: None) -> None:
        self.launches: list[Counted] = []
        self.kernels: dict[Kernel, KernelTotals] = {}
        self.exhibits: list[LaunchReport] = []
        self.findings: list[Finding] = []
        self.peak_memory_bytes = 0
        self.timeline = Timeline()  # empty, unless the run is traced
        self._on_finding = on_finding
        self._causes: set[object] = set()
        self._latest: dict[Kernel, Counted] = {}

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def add_finding(self, finding: Finding) -> bool:
        """False if its cause is known already."""
        if finding.cause in self._causes:
            return False
        self._causes.add(finding.cause)
        if any(finding.repeats(known) for known in self.findings):
            return False
        self.findings.append(finding)
        self._on_finding(finding)
        return True

    def add_launch(self, report: LaunchReport) -> None:
        kernel = report.launch.kernel
        slots = {address >> SLOT_BITS for address in report.written}
        outputs = tuple(
            it.address for it in report.launch.arrays if it.address >> SLOT_BITS in slots
        )
        counted = Counted(
            report.launch, report.counters, report.by_line, not report.stopped, outputs
        )
        latest = self._latest.get(kernel)
        if latest and (latest.counters, latest.by_line) == (counted.counters, counted.by_line):
            # A loop of like launches shares one set of counts.
            counted = replace(counted, counters=latest.counters, by_line=latest.by_line)
        self._latest[kernel] = counted
        self.launches.append(counted)
        totals = self.kernels.setdefault(kernel, KernelTotals(counted))
        totals.launches += 1
        accumulate(totals.counters, counted.counters)
        if counted.counters["warp_instructions"] > totals.largest.counters["warp_instructions"]:
            totals.largest = counted
        news = [self.add_finding(finding) for finding in report.findings]
        room = MOST_EXHIBITS - len(self.exhibits)
        if (any(news) and room > 0) or (latest is None and room > MOST_EXHIBITS // 2):
            self.exhibits.append(replace(report, read={}, written={}, before={}))
