"""Runs one answer through an exercise's cases, and gathers what happened."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpulearn.emulator.execution import DEFAULT_WORK_LIMIT
from gpulearn.findings import NUMERIC_KINDS, SPEED_KINDS, Finding, Kind
from gpulearn.grading import hidden, metering, rules, sampled, staging, tasks
from gpulearn.grading.budgets import assembled_counts, explanation, overspent, serial_counts, spend
from gpulearn.grading.cases import NumberedCase, numbered_cases
from gpulearn.grading.comparison import (
    changed_input,
    compare,
    not_a_dict,
    rounding_advice,
    slip_made,
)
from gpulearn.grading.dependence import Call, Dependence
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.spec import RESULT, Case
from gpulearn.grading.verdict import CaseOutput, Spending
from gpulearn.profiler.counters import accumulate
from gpulearn.workers.code import Code
from gpulearn.workers.worker import AnswerError, Worker

# On one case an answer may do this many times the reference's work, and never less than the floor.
WORK_FACTOR = 30
WORK_FLOOR = 16_000_000_000
UNOPTIMIZED_FACTOR = 10
MAX_REPORTED = 100
AT_LOAD = 'This ran as the file was loaded. Put experiments under `if __name__ == "__main__":`.'


@dataclass(frozen=True)
class Reference:
    counters: dict[str, int]
    most_work: int


class Trial:
    """With no `reference`, it is the reference solution itself that is on trial.

    With `only`, just that case runs.
    """

    def __init__(
        self,
        folder: ExerciseFolder,
        code: Code,
        reference: Reference | None,
        *,
        secret: str = "",
        sandboxed: bool = False,
        only: NumberedCase | None = None,
        is_answer: bool = False,
    ) -> None:
        self._is_answer = is_answer or reference is not None
        self._folder, self._spec, self._reference = folder, folder.spec, reference
        self.findings: list[Finding] = []
        self.counters = Counter[str]()  # of the last case, if its numbers were right
        self.spending: list[Spending] = []
        self.unjudged: list[Spending] = []  # of the last case, if its numbers were wrong
        self.output_by_case: list[CaseOutput] = []
        self._cases = [only] if only else numbered_cases(folder)
        self._running: NumberedCase | None = None
        self.sampled: tuple[str, ...] = ()
        self._calls: list[Call] = []
        self.most_work, self._limit = 0, DEFAULT_WORK_LIMIT
        if reference:
            self._limit = max(WORK_FLOOR, WORK_FACTOR * reference.most_work)
        self.is_defined, self.is_unfinished, self.is_complete = True, False, False
        with Worker(folder.language, code, sandboxed=sandboxed) as self._worker:
            self._harness = self._harness_in(self._worker, sandboxed)
            self._worker.mirror.begin(self._limit)
            is_protected = metering.relies_on_host_counts(folder)
            try:
                if is_protected:
                    self._worker.call(metering.protect)
                self.is_defined = tasks.load_in(self._worker, code, self._spec.entry)
                if self.is_defined:
                    self._run_all()
            except AnswerError as error:
                finding = self._as_the_exercise_has_it(error.finding)
                finding = metering.with_crash_hint(finding) if is_protected else finding
                if not self._running and finding.kind in (Kind.ENDLESS_LOOP, Kind.UNSUPPORTED):
                    finding = finding if finding.is_our_fault else replace(finding, hint=AT_LOAD)
                self._add([*(self._kernel_findings() if self._running else ()), finding])
                self.is_unfinished = error.unfinished
            self._turn_to(None)
            self.output = self._worker.output
            if reference and self.is_complete and self._is_right_and_safe():
                self._check_dependence(Dependence(folder, code, self._limit, sandboxed))
            has_passed = reference and self.is_complete and not self.errors
            if secret and self.is_complete and hidden.is_wanted(self.findings):
                with hidden.discreetly():
                    self._run_hidden(secret)
            if has_passed and self._in("sampled"):
                if secret:
                    self._run_sampled_afresh(code, sandboxed)
                else:
                    self._run_sampled(self._worker, self._harness)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def _harness_in(self, worker: Worker, sandboxed: bool) -> str | None:
        return staging.send_harness(worker, self._folder) if sandboxed else self._folder.harness

    def _in(self, *stages: str) -> list[NumberedCase]:
        return [case for case in self._cases if case.stage in stages]

    def _turn_to(self, case: NumberedCase | None) -> None:
        """Start a public case, and label what was printed during the one before."""
        if text := self._worker.new_output():
            number, label = (
                (self._running.number, self._running.label) if self._running else (0, "")
            )
            self.output_by_case.append(CaseOutput(number, label, text))
        self._running = case

    def _is_right_and_safe(self) -> bool:
        return all(error.kind in {Kind.OVER_BUDGET, *SPEED_KINDS} for error in self.errors)

    def _check_dependence(self, dependence: Dependence) -> None:
        if finding := dependence.check(self._calls, self._worker, self._harness):
            numbers = (case.number for case in self._cases if case.label == finding.case)
            self.findings.append(replace(finding, case_number=next(numbers, 0)))
            self.is_complete = finding.kind == Kind.BROKEN_RULE

    def _run_all(self) -> None:
        for case in self._in("first", "unoptimized", "later"):
            if case.stage == "later" and self.errors:  # it would only slow down a poor answer
                break
            self._turn_to(case)
            try:
                counts, is_right = self._run(case)
            except AnswerError as error:
                # Unoptimised code keeps parts of the toolkit's headers that nothing uses.
                if case.stage == "unoptimized" and error.finding.is_our_fault:
                    continue
                raise
            if self._is_budgeted(case):
                self._measure(counts, is_right=is_right)
        self.is_complete = True

    def _is_budgeted(self, case: NumberedCase) -> bool:
        return case.number == len(self._spec.cases)

    def _run_sampled(self, worker: Worker, harness: str | None) -> None:
        cases = self._in("sampled")
        only = cases[0].index if len(self._cases) == 1 else None
        outcome = sampled.run(worker, self._folder, harness, only)
        last = cases[len(outcome.notes) - 1]  # it stops at the first that fails
        self.findings += [replace(found, case_number=last.number) for found in outcome.findings]
        self.sampled = outcome.notes

    def _run_sampled_afresh(self, code: Code, sandboxed: bool) -> None:
        """Use a new process, since one that has seen hidden values could put them in a message."""
        self._worker.__exit__()
        with Worker(self._folder.language, code, sandboxed=sandboxed) as worker:
            worker.mirror.begin(self._limit)
            try:
                harness = self._harness_in(worker, sandboxed)
                tasks.load_in(worker, code, self._spec.entry)
            except AnswerError as error:
                self._add([error.finding])
            else:
                self._run_sampled(worker, harness)

    def _run_hidden(self, secret: str) -> None:
        cases = self._in("first") if self.errors else self._in("first", "later")
        public, self.findings, stop = self.findings, [], []
        try:
            for case in cases:
                self._run(case, secret)
        except AnswerError as error:
            self._add(self._kernel_findings())
            stop, self.is_complete = [error.finding], False
        found = [*filter(hidden.bears_on_right_or_safe, self.findings), *stop]
        self.findings = public + hidden.veiled(found, public)

    def _add(self, findings: Iterable[Finding | None]) -> None:
        number, label = (self._running.number, self._running.label) if self._running else (0, "")
        found = filter(None, findings)
        self.findings += [replace(finding, case=label, case_number=number) for finding in found]

    def _as_the_exercise_has_it(self, finding: Finding) -> Finding:
        if finding.kind in self._spec.must_heed:
            finding = replace(finding, severity="error")
        return replace(finding, hint=self._spec.if_found.get(finding.kind, finding.hint))

    def _kernel_findings(self) -> list[Finding]:
        return [
            self._as_the_exercise_has_it(finding)
            for report in self._worker.mirror.reports
            for finding in report.findings
        ]

    def _run(self, numbered: NumberedCase, secret: str = "") -> tuple[metering.HostCounts, bool]:
        """Return the host's counts, and whether the numbers and the rules were right."""
        folder, spec, mirror = self._folder, self._spec, self._worker.mirror
        case, unoptimized = numbered.case, numbered.stage == "unoptimized"
        mirror.begin(self._limit * (UNOPTIMIZED_FACTOR if unoptimized else 1))
        if self.errors or not self._is_answer:  # other autotune configurations would only cost time
            mirror.trial_allowance = 0
        arguments = numbered.arguments(folder.id, secret)
        self._worker.on_tally = (counts := metering.HostCounts()).add
        reply = self._worker.call(
            tasks.run_case,
            language=folder.language,
            arguments=arguments,
            outputs=case.outputs,
            offsets=case.offsets,
            on_device=spec.arrays_on == "device",
            harness=self._harness,
            memory_cap=spec.memory_cap,
            unoptimized=unoptimized,
        )
        self.most_work = max(self.most_work, 0 if unoptimized else mirror.work)
        results = _section(reply, "results")
        for name in _section(reply, "host_tensors"):
            if spec.dtype_of(name) == "number":
                results[name] = "Tensor"
        faults = self._faults(case, arguments, results, _section(reply, "inputs"))
        if numbered.stage == "first" and not secret:
            self._calls.append(Call(case, arguments, mirror.steps, results))
        # On a tiny or ragged case, the edges would be most of what advice on speed describes.
        is_typical = self._is_budgeted(numbered)
        found = (it for it in self._kernel_findings() if is_typical or it.kind not in SPEED_KINDS)
        if not any(fault.kind == Kind.WRONG_RESULT for fault in faults):
            found = (finding for finding in found if finding.kind not in NUMERIC_KINDS)
        self._add([*found, *map(self._as_the_exercise_has_it, _reported(reply)), *faults])
        self._add([counts.over_cap(spec.memory_cap)])
        return counts, not faults

    def _faults(
        self, case: Case, arguments: dict[str, Any], results: dict[str, Any], after: dict[str, Any]
    ) -> list[Finding]:
        spec, language, mirror = self._spec, self._folder.language, self._worker.mirror
        arrays = {name: it for name, it in arguments.items() if isinstance(it, np.ndarray)}
        inputs = {name: it for name, it in arrays.items() if name not in case.outputs}
        expected = spec.results_for(case, arguments)
        # Where a kernel's own mistake is known, that is the cause, and a guess would only distract.
        guess = not any(finding.severity == "error" for finding in self._kernel_findings())
        if RESULT in results and RESULT not in expected:
            return [not_a_dict(spec, expected)]
        slip = functools.partial(slip_made, spec, case, arguments)
        wrong = [
            compare(name, results.get(name), values, spec, guess=guess, slip=slip)
            for name, values in expected.items()
        ]
        broken = rules.check_launches(mirror, language) if language != "pytorch" else None
        if language != "pytorch" and not (spec.may_use_libraries or broken or any(wrong)):
            got = {name: results[name][0] for name in expected}
            broken = rules.check_authorship(mirror, inputs, got, spec.host_may_read)
        changed = [changed_input(name, values, after.get(name)) for name, values in inputs.items()]
        rounding = guess and any(wrong) and rounding_advice(mirror.reports, results, expected)
        return [finding for finding in (*wrong, *changed, broken, rounding) if finding]

    def _measure(self, host: metering.HostCounts, *, is_right: bool) -> None:
        """Count the last case. Counts that come from wrong results are shown, but not judged."""
        counted = self.counters if is_right else Counter[str]()
        counted.update(host.totals)
        by_line = host.by_line
        for report in self._worker.mirror.reports:
            accumulate(counted, report.counters)
            for place, counters in report.by_line.items():
                by_line[place].update(counters)
        for counts in (counted, *by_line.values()):
            counts["all_launches"] = counts["launches"] + counts["library_launches"]
        launches = [report.launch for report in self._worker.mirror.reports]
        budgeted = [budget.counter for budget in self._spec.budgets]
        counted.update(assembled_counts(budgeted, launches))
        counted.update(serial_counts(budgeted, self._worker.mirror.reports))
        for budget in self._spec.budgets:
            reference = self._reference.counters if self._reference else counted
            spending = spend(budget, counted, reference)
            (self.spending if is_right else self.unjudged).append(spending)
            if is_right and not spending.is_met:
                detail = explanation(budget.counter, launches)
                self._add([overspent(budget, spending, by_line, detail)])


def _reported(reply: Any) -> list[Finding]:
    """By the exercise's harness. An answer that forged one would only harm itself."""
    try:
        return [Finding.from_json(it) for it in reply["findings"][:MAX_REPORTED]]
    except (KeyError, TypeError, ValueError):
        return []


def _section(reply: Any, key: str) -> dict[str, Any]:
    """Nothing that a child sends is taken on trust, not even its shape."""
    section = reply.get(key) if isinstance(reply, dict) else None
    return section if isinstance(section, dict) else {}
