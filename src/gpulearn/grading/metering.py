"""Takes the host's counts for a case: the child reports each at once, and the grader adds them."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gpulearn.device.emulated import current_device
from gpulearn.diagnostics import tampering
from gpulearn.findings import Finding, Kind, Location
from gpulearn.grading.counters import HOST_LABELS, host_counts
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.workers import host_counts as workers_host_counts
from gpulearn.workers.worker import cause_of_death

PEAK = "peak_memory_bytes"
MAX_LINES = 1000
SEALED_HINT = (
    "In grading, only operators that the emulated device counts can read a device tensor. Reading "
    "one with PyTorch's dispatch modes switched off, or through a NumPy view or a raw pointer, "
    "crashes the process. Use ordinary operators, and .cpu() to copy values to the host."
)


def relies_on_host_counts(folder: ExerciseFolder) -> bool:
    budgeted = {budget.counter for budget in folder.spec.budgets}
    return folder.language == "pytorch" or bool(budgeted & {*HOST_LABELS, "all_launches"})


def protect() -> None:
    """In the child, before the answer is loaded: close the ways around the counts."""
    if "gpulearn.frontends.torch" in sys.modules:
        from gpulearn.frontends.torch import host_reads

        host_reads.seal_device_memory()
    tampering.guard()


def _capped(size: int | None) -> contextlib.AbstractContextManager[None]:
    if not size:
        return contextlib.nullcontext()
    from gpulearn.frontends.torch.allocator import ALLOCATOR

    return ALLOCATOR.capping_tensors(size)


@contextlib.contextmanager
def metered(memory_cap: int | None) -> Iterator[None]:
    """In the child: cap and report the graded call."""
    device = current_device()
    tampering.check()
    with _capped(memory_cap), workers_host_counts.counts(device), workers_host_counts.peaks(device):
        yield
    tampering.check()


def deferred_work_metered() -> contextlib.AbstractContextManager[None]:
    """In the child: report what the answer computes only when its result is read."""
    return workers_host_counts.counts(current_device(), answer_only=True)


class HostCounts:
    """The grader's sum of what a child reported in one case. No report can lower it."""

    def __init__(self) -> None:
        self.totals = Counter[str]()
        self.by_line: dict[Location, Counter[str]] = defaultdict(Counter)

    def add(self, entry: Any) -> None:
        with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError, OverflowError):
            if "peak" in entry:
                self.totals[PEAK] = max(
                    self.totals[PEAK], *host_counts({PEAK: entry["peak"]}).values()
                )
                return
            self.totals.update(counts := host_counts(entry["counts"]))
            if len(self.by_line) < MAX_LINES:
                self.by_line[Location.from_json(entry["place"])].update(counts)

    def over_cap(self, cap: int | None) -> Finding | None:
        """The child enforces the cap too, so this finds only an answer that got around that."""
        if not cap or self.totals[PEAK] <= cap:
            return None
        message = f"the answer held {self.totals[PEAK]:,} bytes on the device. The cap is {cap:,}"
        return Finding(
            Kind.OUT_OF_MEMORY, message, hint="Every device array counts toward the cap."
        )


def with_crash_hint(finding: Finding) -> Finding:
    """Explain a protected child's crash, if a read of sealed device memory can have caused it."""
    causes = (cause_of_death(-number) for number in (signal.SIGSEGV, signal.SIGBUS))
    return replace(finding, hint=SEALED_HINT) if finding.message in causes else finding
