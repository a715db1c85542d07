"""Runs an answer on several ranks, and compares each rank's result with the library's."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpulearn.distributed.job import MAX_RANKS, Backend, JobOutcome
from gpulearn.distributed.launcher import RankGroup
from gpulearn.distributed.matching import ranks_named
from gpulearn.findings import Finding, errors_in
from gpulearn.grading import rank_tasks, staging
from gpulearn.grading.budgets import over_budget
from gpulearn.grading.cases import NumberedCase
from gpulearn.grading.comparison import changed_input, compare, misses, slip_made
from gpulearn.grading.counters import host_counts
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.rank_tasks import RankReply
from gpulearn.grading.spec import RESULT, Budget, Case
from gpulearn.grading.trial import CaseCounts, CaseRun, Executor
from gpulearn.grading.verdict import BudgetUsage
from gpulearn.workers import WorkerFaultError
from gpulearn.workers.channel import convert
from gpulearn.workers.code import Code
from gpulearn.workers.worker import AnswerError

Shares = list[dict[str, Any]]  # each rank's arguments

_library_results: dict[object, list[np.ndarray]] = {}


def ranks_in(case: Case) -> int:
    """Return the number of ranks that a case runs on."""
    count = case.arguments.get("ranks")
    if not isinstance(count, int) or not 1 <= count <= MAX_RANKS:
        raise WorkerFaultError(f"a case on ranks needs `ranks`, from 1 to {MAX_RANKS}: {case}")
    return count


class RankExecutor(Executor):
    """The executor of exercises on several ranks. Use it in a `with` block.

    Each case has new processes, and any error ends the trial.
    """

    def __init__(
        self,
        folder: ExerciseFolder,
        code: Code,
        backend: Backend = "gloo",
        seconds: float | None = None,
        *,
        sandboxed: bool = False,
    ) -> None:
        self._folder, self._spec = folder, folder.spec
        self._backend, self._sandboxed, self._output = backend, sandboxed, ""
        self._group = RankGroup(code, backend, seconds, sandboxed=sandboxed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._group.worker.close()

    @property
    def output(self) -> str:
        return self._output

    def load(self) -> CaseRun:
        return CaseRun()  # the ranks of each case load the code themselves

    def run(self, case: NumberedCase, *, secret: str, has_failed: bool) -> CaseRun:
        arguments = case.arguments(self._folder.id, secret)
        shares = [self._share(rank, arguments) for rank in range(ranks_in(case.case))]
        asked = [{"entry": self._spec.entry, "arguments": share} for share in shares]
        try:
            outcome = self._group.run(rank_tasks.run_case, asked, device_only=True)
        except AnswerError as error:
            stack = error.crash.stack if error.crash else ""
            return CaseRun(failures=[error.finding], crash_stack=stack)
        self._output, findings, measure = outcome.output, list(outcome.findings), None
        is_defined = None not in outcome.returned
        if outcome.returned and is_defined:
            replies = convert(outcome.returned, list[RankReply])
            findings += self._check(case.case, arguments, shares, replies)
            if self._backend == "gloo":
                measure = functools.partial(_measure, outcome, replies, not errors_in(findings))
        return CaseRun(
            [finding for finding in findings if finding.severity == "advice"],
            errors_in(findings),
            outcome.output,
            measure=measure,
            is_defined=is_defined,
            is_unfinished=outcome.is_unfinished,
            crash_stack="".join(crash.stack for crash in outcome.crashes),
        )

    def _share(self, rank: int, arguments: dict[str, Any]) -> dict[str, Any]:
        assert self._spec.ranks
        return {
            name: np.ascontiguousarray(value) if isinstance(value, np.ndarray) else value
            for name, value in self._spec.ranks.deal(rank, **arguments).items()
        }

    def _check(
        self, case: Case, arguments: dict[str, Any], shares: Shares, replies: list[RankReply]
    ) -> Iterator[Finding]:
        """Yield the first rank's wrong result, and the first rank's changed input."""
        slip = functools.partial(slip_made, self._spec, case, arguments)
        expected = self._expected(case, arguments, shares)
        wrong, changed = {}, {}
        for rank, (share, reply) in enumerate(zip(shares, replies, strict=True)):
            if finding := compare(RESULT, reply.result, expected[rank], self._spec, slip=slip):
                wrong[rank] = finding
            for name, before in share.items():
                if isinstance(before, np.ndarray) and (
                    finding := changed_input(name, before, reply.inputs.get(name))
                ):
                    changed[rank] = finding
        for found in filter(None, (wrong, changed)):
            rank, finding = next(iter(found.items()))
            message = f"on rank {rank}: {finding.message}"
            if found is wrong and (right := set(range(len(shares))) - set(wrong)):
                message += f". It is right on {ranks_named(right)}"
            yield replace(finding, message=message)

    def _expected(self, case: Case, arguments: dict[str, Any], shares: Shares) -> list[np.ndarray]:
        """Return the library's results, from processes of their own, so no answer holds them."""
        key = self._backend, self._folder.path, str(case), *map(_digest, shares)
        if key not in _library_results:
            with self._trusted_group() as (group, path):
                common = {"spec": path, "on_device": self._backend == "nccl"}
                asked = [common | {"arguments": share} for share in shares]
                outcome = group.run(rank_tasks.run_library, asked)
            exact, tolerance = self._spec.results_for(case, arguments)[RESULT], self._spec.tolerance
            results = outcome.returned
            if not results or any(misses(result, exact, tolerance).any() for result in results):
                reason = outcome.findings[0].message if outcome.findings else "wrong numbers"
                stacks = "".join(f"\n{crash.stack}" for crash in outcome.crashes)
                raise WorkerFaultError(f"the library fails for {case} ({reason}){stacks}")
            _library_results[key] = results
        return _library_results[key]

    @contextlib.contextmanager
    def _trusted_group(self) -> Iterator[tuple[RankGroup, str]]:
        """Yield ranks and their path to the spec. In a sandbox, no answer has touched them."""
        path = self._folder.path / "spec.py"
        try:
            if self._sandboxed:
                with RankGroup((), sandboxed=True) as group:
                    yield group, staging.send_file(group.worker, path)
            else:
                yield self._group, str(path)
        except AnswerError as error:
            stack = f"\n{error.crash.stack}" if error.crash else ""
            raise WorkerFaultError(f"the library fails ({error}){stack}") from None


def _measure(outcome: JobOutcome, replies: list[RankReply], is_right: bool) -> CaseCounts:
    """Take each count from the rank with the most, since the others must wait for it."""
    traffic, counters = outcome.traffic, Counter[str]()
    for counts, reply in zip(traffic, replies, strict=True):
        counts.update(host_counts(reply.counters))
        counters |= counts

    def explain(budget: Budget, used: BudgetUsage) -> Finding:
        rank = [counts[budget.counter] for counts in traffic].index(used.used)
        by_line = {place: counts for place, counts in outcome.by_line(rank).items() if place}
        finding = over_budget(budget, used, by_line)
        return replace(finding, message=f"on rank {rank}: {finding.message}")

    return CaseCounts(counters, is_right, explain)


def _digest(share: dict[str, Any]) -> int:
    values = share.values()
    return hash(
        (*(value.tobytes() if isinstance(value, np.ndarray) else value for value in values),)
    )
