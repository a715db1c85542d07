"""Runs one answer through the cases of an exercise on several ranks."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpulearn.distributed.job import MAX_RANKS, Backend, Outcome
from gpulearn.distributed.launcher import Team
from gpulearn.distributed.matching import ranks_named
from gpulearn.findings import Finding, Kind
from gpulearn.grading import hidden, rank_tasks, staging
from gpulearn.grading.budgets import overspent, spend
from gpulearn.grading.cases import NumberedCase, numbered_cases
from gpulearn.grading.comparison import changed_input, compare, misses, slip_made
from gpulearn.grading.counters import host_counts
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.spec import RESULT, Case
from gpulearn.grading.trial import Reference
from gpulearn.grading.verdict import CaseOutput, Spending
from gpulearn.storage import read_text
from gpulearn.workers.code import Code
from gpulearn.workers.forks import WorkerFaultError
from gpulearn.workers.worker import AnswerError


def ranks_in(case: Case) -> int:
    count = case.arguments.get("ranks")
    if not isinstance(count, int) or not 1 <= count <= MAX_RANKS:
        raise WorkerFaultError(f"a case on ranks needs `ranks`, from 1 to {MAX_RANKS}: {case}")
    return count


class RankTrial:
    """Like `Trial`. It stops at the first case that fails, and skips those with too many ranks."""

    most_work = 0
    sampled: tuple[str, ...] = ()

    def __init__(
        self,
        folder: ExerciseFolder,
        code: Code,
        reference: Reference | None,
        backend: Backend = "gloo",
        most_ranks: int = MAX_RANKS,
        seconds: float | None = None,
        *,
        secret: str = "",
        sandboxed: bool = False,
        only: NumberedCase | None = None,
    ) -> None:
        self._folder, self._spec, self._reference = folder, folder.spec, reference
        self._backend, self._sandboxed = backend, sandboxed
        self.findings: list[Finding] = []
        self.counters = Counter[str]()
        self.spending: list[Spending] = []
        self.is_defined, self.is_unfinished, self.is_complete = True, False, False
        self.unjudged: list[Spending] = []
        self.output, self.output_by_case = "", list[CaseOutput]()
        self._cases = [only] if only else numbered_cases(folder)
        self._running = self._cases[0]
        with Team(code, backend, seconds, sandboxed=sandboxed) as self._team:
            try:
                self._run_all(most_ranks)
            except AnswerError as error:
                self._add([error.finding])
            if secret and self.is_complete and hidden.is_wanted(self.findings):
                with hidden.discreetly():
                    self._run_hidden(secret)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def _run_all(self, most_ranks: int) -> None:
        for case in self._cases:
            if ranks_in(case.case) > most_ranks:
                continue
            outcome = self._run(case)
            if outcome.output:
                self.output_by_case.append(CaseOutput(case.number, case.label, outcome.output))
            is_right, is_last = not self.errors, case.number == len(self._spec.cases)
            if is_last and self._backend == "gloo" and outcome.returned and self.is_defined:
                self._measure(outcome, is_right=is_right)
            if not (is_right and self.is_defined):
                return
        self.is_complete = True

    def _run_hidden(self, secret: str) -> None:
        public, self.findings, output = self.findings, [], self.output
        try:
            for case in self._cases:
                if not self._run(case, secret).returned or not self.is_defined:
                    self._add([] if self.errors else [Finding(Kind.EXCEPTION, "no result")])
                if self.errors:
                    break
        except AnswerError as error:
            self._add([error.finding])
        self.is_complete = not self.errors
        self.findings = public + hidden.veiled(self.findings, public)
        self.output, self.is_defined, self.is_unfinished = output, True, False

    def _add(self, findings: Iterable[Finding]) -> None:
        hints, case = self._spec.if_found, self._running
        self.findings += [
            replace(it, case=case.label, case_number=case.number, hint=hints.get(it.kind, it.hint))
            for it in findings
        ]

    def _run(self, numbered: NumberedCase, secret: str = "") -> Outcome:
        assert self._spec.ranks
        self._running, case = numbered, numbered.case
        arguments = numbered.arguments(self._folder.id, secret)
        dealt = [self._spec.ranks.deal(rank, **arguments) for rank in range(ranks_in(case))]
        dealt = [{name: _laid_out(it) for name, it in share.items()} for share in dealt]
        asked = [{"entry": self._spec.entry, "arguments": share} for share in dealt]
        outcome = self._team.run(rank_tasks.run_case, asked, device_only=True)
        self.is_unfinished, self.output = outcome.is_unfinished, outcome.output
        self.is_defined = None not in outcome.returned
        self._add(outcome.findings)
        if outcome.returned and self.is_defined:
            self._add(self._faults(case, arguments, dealt, outcome.returned))
        return outcome

    @contextlib.contextmanager
    def _trusted_team(self) -> Iterator[tuple[Team, str]]:
        """With the path of the spec there. In a sandbox, it is one that no answer has touched."""
        path = self._folder.path / "spec.py"
        if not self._sandboxed:
            yield self._team, str(path)
            return
        try:
            with Team((), sandboxed=True) as team:
                team.worker.call(staging.receive, name=path.name, text=read_text(path), lent={})
                yield team, staging.place_of(path.name)
        except AnswerError as error:
            raise WorkerFaultError(f"the library fails ({error})") from None

    def _library_results(
        self, case: Case, arguments: dict[str, Any], dealt: list[dict[str, Any]]
    ) -> list[np.ndarray]:
        """From processes of their own, so that an answer never holds them."""
        path, spec = str(self._folder.path / "spec.py"), self._spec
        key = self._backend, path, str(case), *(_digest(share) for share in dealt)
        if key not in _library_results:
            on_device = self._backend == "nccl"
            with self._trusted_team() as (team, place):
                asked = [{"spec": place, "arguments": it, "on_device": on_device} for it in dealt]
                outcome = team.run(rank_tasks.run_library, asked)
            exact = spec.results_for(case, arguments)[RESULT]
            results = outcome.returned
            if not results or any(misses(it, exact, spec.tolerance).any() for it in results):
                reason = "".join(it.message for it in outcome.findings[:1]) or "wrong numbers"
                raise WorkerFaultError(f"the library fails for {case} ({reason})")
            _library_results[key] = results
        return _library_results[key]

    def _faults(
        self, case: Case, arguments: dict[str, Any], dealt: list[dict[str, Any]], replies: list[Any]
    ) -> Iterator[Finding]:
        slip = functools.partial(slip_made, self._spec, case, arguments)
        theirs = self._library_results(case, arguments, dealt)
        wrong, changed = {}, {}
        for rank, (share, reply, expected) in enumerate(zip(dealt, replies, theirs, strict=True)):
            if finding := compare(RESULT, reply["result"], expected, self._spec, slip=slip):
                wrong[rank] = finding
            for name, before in share.items():
                after = reply["inputs"].get(name)
                if isinstance(before, np.ndarray) and (it := changed_input(name, before, after)):
                    changed[rank] = it
        for found in filter(None, (wrong, changed)):
            rank, finding = next(iter(found.items()))
            message = f"on rank {rank}: {finding.message}"
            if found is wrong and (right := set(range(len(dealt))) - set(wrong)):
                message += f". It is right on {ranks_named(right)}"
            yield replace(finding, message=message)

    def _measure(self, outcome: Outcome, *, is_right: bool) -> None:
        """Each count is that of the rank with the most, since the others must wait for it."""
        traffic, counted = outcome.traffic, self.counters if is_right else Counter[str]()
        for counts, reply in zip(traffic, outcome.returned, strict=True):
            counts.update(host_counts(reply["counters"]))
            counted |= counts
        reference = self._reference.counters if self._reference else counted
        for budget in self._spec.budgets:
            spending = spend(budget, counted, reference)
            (self.spending if is_right else self.unjudged).append(spending)
            if is_right and not spending.is_met:
                rank = [it[budget.counter] for it in traffic].index(spending.used)
                by_line = {at: it for at, it in outcome.by_line(rank).items() if at}
                finding = overspent(budget, spending, by_line)
                self._add([replace(finding, message=f"on rank {rank}: {finding.message}")])


_library_results: dict[object, list[np.ndarray]] = {}


def _laid_out(value: Any) -> Any:
    return np.ascontiguousarray(value) if isinstance(value, np.ndarray) else value


def _digest(share: dict[str, Any]) -> int:
    return hash(tuple(it.tobytes() if isinstance(it, np.ndarray) else it for it in share.values()))
