"""Runs code on the emulator while the site is built, in a process of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from gpulearn.findings import UsageError
from gpulearn.grading import tasks
from gpulearn.grading.counters import host_counts
from gpulearn.notebook import probes
from gpulearn.notebook.run import Run
from gpulearn.workers.code import Code
from gpulearn.workers.worker import AnswerError, Worker


def emulate_each(language: str, code: Code, functions: Iterable[str]) -> dict[str, Run]:
    """Call each function that `code` defines, with no arguments."""
    runs, before = {}, Counter[str]()
    with Worker(language, code) as worker:
        for name in functions:
            worker.device_server.begin()
            try:
                tasks.load_in_worker(worker, code, name)
                worker.call(tasks.call_entry)
            except AnswerError as error:
                raise UsageError(f"{name} failed: {error.finding.message}") from None
            reports = worker.device_server.reports
            after = host_counts(worker.call(probes.host_counters))
            findings = [finding for report in reports for finding in report.findings]
            runs[name] = Run(reports, findings, host_counters=Counter(after) - before)
            before = Counter(after)
    return runs
