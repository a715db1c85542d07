"""Implements `gpulearn.on_ranks`, which runs a function on several ranks."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gpulearn.distributed.job import MAX_RANKS, JobOutcome
from gpulearn.distributed.launcher import RankGroup
from gpulearn.findings import Finding, UsageError
from gpulearn.grading import rank_tasks
from gpulearn.notebook.cells import function_source
from gpulearn.notebook.run import Printed, show
from gpulearn.report.figures.picture import Picture
from gpulearn.report.figures.rank_messages import messages_of
from gpulearn.report.findings import findings_text
from gpulearn.report.terminal import WIDTH, plain
from gpulearn.report.verdicts import traffic_text
from gpulearn.workers.fork_server import IN_WORKER
from gpulearn.workers.worker import AnswerError


@dataclass(frozen=True)
class RanksRun(Printed):
    """The findings and the traffic of a function that ran on several ranks."""

    findings: list[Finding]
    bytes_sent: list[int]  # by rank
    steps: int
    _outcome: JobOutcome = field(repr=False)

    def picture(self) -> Picture:
        """Draw which rank sent what to which, at each step."""
        return messages_of(self._outcome)


def on_ranks(function: Callable[[], Any], ranks: int) -> RanksRun:
    """Call a function on several ranks of `torch.distributed`, and print their traffic.

    The ranks use gloo and emulated devices even if there are GPUs, so a deadlock is safe to try.

    Args:
        function: A function of no arguments, which a cell defines with `def`.
        ranks: The number of processes.

    Example:
        ```python
        def add_up():
            torch.distributed.all_reduce(torch.ones(8, device="cuda"))

        gpulearn.on_ranks(add_up, 4).picture()
        ```
    """
    if type(ranks) is not int or not 1 <= ranks <= MAX_RANKS:
        raise UsageError(f"The number of ranks is a whole number from 1 to {MAX_RANKS}.")
    outcome = JobOutcome([], [""] * ranks, [], [], False)
    if IN_WORKER not in os.environ:  # or each rank would start ranks of its own
        name, code = function_source(function, "on_ranks")
        with RankGroup(code) as group:
            try:
                outcome = group.run(rank_tasks.call_entry, [{"entry": name}] * ranks)
            except AnswerError as error:
                outcome.findings.append(error.finding)
    paragraphs = [plain(outcome.output)] if outcome.output else []
    if outcome.steps:
        paragraphs.append(traffic_text(outcome))
    show(*paragraphs, *findings_text(outcome.findings, WIDTH))
    sent = [counts["rank_bytes"] for counts in outcome.traffic]
    return RanksRun(outcome.findings, sent, outcome.steps, outcome)
