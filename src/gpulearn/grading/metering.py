"""Counts an answer's copies, syncs, library operations and device memory.

The child reports each count as it happens, and only the grader adds them up.
"""

from __future__ import annotations

import contextlib
import signal
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from gpulearn import user_code
from gpulearn.device.emulated import current_device
from gpulearn.diagnostics import tampering
from gpulearn.findings import Finding, Kind, Location
from gpulearn.grading.counters import HOST_LABELS, host_counts
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.workers import child
from gpulearn.workers.messages import HostCount, HostNotice, PeakMemory
from gpulearn.workers.worker import AnswerError

PEAK = "peak_memory_bytes"
MAX_LINES = 1000
SEALED_HINT = (
    "In grading, only operators that the emulated device counts can read a device tensor. Reading "
    "one with PyTorch's dispatch modes switched off, or through a NumPy view or a raw pointer, "
    "crashes the process. Use ordinary operators, and .cpu() to copy values to the host."
)


def relies_on_host_counts(folder: ExerciseFolder) -> bool:
    """Whether an exercise's verdict depends on counts that are taken in the child."""
    budgeted = {budget.counter for budget in folder.spec.budgets}
    return folder.language == "pytorch" or bool(budgeted & {*HOST_LABELS, "all_launches"})


def protect() -> None:
    """Close the ways around the counts. It runs in the child, before the answer is loaded."""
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
    """Cap the device memory of the graded call, and report its counts. It runs in the child."""
    tampering.check()
    with _capped(memory_cap), reporting_counts(), _reporting_peaks():
        yield
    tampering.check()


def reporting_counts(*, answer_only: bool = False) -> contextlib.AbstractContextManager[None]:
    """Report each count. With `answer_only`, report only what the answer's own code causes."""

    def report(counts: Mapping[str, int]) -> None:
        places = user_code.in_answer()
        if places or not answer_only:
            child.notify(HostCount(dict(counts), places[0] if places else None))

    return _listening(current_device().count_listeners, report)


def _reporting_peaks() -> contextlib.AbstractContextManager[None]:
    """Report the device memory in use, and then each new maximum."""
    in_use = peak = current_device().bytes_in_use

    def report(change: int, owner: object) -> None:
        nonlocal in_use, peak
        in_use += change
        if in_use > peak:
            child.notify(PeakMemory(peak := in_use))

    child.notify(PeakMemory(peak))
    return _listening(current_device().memory_listeners, report)


@contextlib.contextmanager
def _listening(listeners: list[Any], listener: Callable[..., None]) -> Iterator[None]:
    listeners.append(listener)
    try:
        yield
    finally:
        if listener not in listeners:
            raise tampering.violation("removed the grader's counting from the device")
        listeners.remove(listener)


class HostCounts:
    """The grader's sum of what a child reported in one case. No report can lower it."""

    def __init__(self) -> None:
        self.totals = Counter[str]()
        self.by_line: dict[Location, Counter[str]] = defaultdict(Counter)

    def add(self, notice: HostNotice) -> None:
        """Take in one of the child's reports."""
        if isinstance(notice, PeakMemory):
            self.totals[PEAK] = max(self.totals[PEAK], host_counts({PEAK: notice.size})[PEAK])
            return
        self.totals.update(counts := host_counts(notice.counts))
        if notice.place and len(self.by_line) < MAX_LINES:
            self.by_line[notice.place].update(counts)

    def over_cap(self, cap: int | None) -> Finding | None:
        """Return a finding if the peak is over the cap, which the child should have enforced."""
        if not cap or self.totals[PEAK] <= cap:
            return None
        message = f"the answer held {self.totals[PEAK]:,} bytes on the device. The cap is {cap:,}"
        return Finding(
            Kind.OUT_OF_MEMORY, message, hint="Every device array counts toward the cap."
        )


def explain_crash(error: AnswerError) -> Finding:
    """Return a protected child's failure, with a hint if sealed memory can have caused a crash."""
    is_bad_access = error.crash and error.crash.exit_status in (-signal.SIGSEGV, -signal.SIGBUS)
    return replace(error.finding, hint=SEALED_HINT) if is_bad_access else error.finding
