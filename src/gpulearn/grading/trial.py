"""Runs one answer through an exercise's cases, and gathers what happened."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpulearn.analysis.traffic import accumulate
from gpulearn.emulator.machine import DEFAULT_WORK_LIMIT
from gpulearn.findings import SPEED_KINDS, Finding, Location
from gpulearn.grading import hidden, rules, sampled, supplies, tasks
from gpulearn.grading.assembled import assembled_counts, explanation
from gpulearn.grading.budgets import overspent, spend
from gpulearn.grading.comparison import changed_input, compare, not_a_dict, slip_made
from gpulearn.grading.counters import host_counts
from gpulearn.grading.folder import ExerciseFolder
from gpulearn.grading.serial_work import serial_counts
from gpulearn.grading.spec import RESULT, Case
from gpulearn.grading.verdict import Spending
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
    """With no `reference`, it is the reference solution itself that is on trial."""

    def __init__(
        self,
        folder: ExerciseFolder,
        code: Code,
        reference: Reference | None,
        *,
        secret: str = "",
        sandboxed: bool = False,
    ) -> None:
        self._folder, self._spec, self._reference = folder, folder.spec, reference
        self.findings: list[Finding] = []
        self.counters = Counter[str]()  # of the last case, if its numbers were right
        self.spending: list[Spending] = []
        self.sampled: tuple[str, ...] = ()
        self.most_work, self._limit = 0, DEFAULT_WORK_LIMIT
        if reference:
            self._limit = max(WORK_FLOOR, WORK_FACTOR * reference.most_work)
        self.is_defined, self.is_unfinished, self.is_complete = True, False, False
        with Worker(folder.language, code, sandboxed=sandboxed) as self._worker:
            self._harness = (
                supplies.send_harness(self._worker, folder) if sandboxed else folder.harness
            )
            self._label = ""
            self._worker.mirror.begin(self._limit)
            try:
                self.is_defined = tasks.load_in(self._worker, code, self._spec.entry)
                if self.is_defined:
                    self._run_all()
            except AnswerError as error:
                finding = self._as_the_exercise_has_it(error.finding)
                if not self._label and finding.kind in ("endless-loop", "unsupported"):
                    finding = finding if finding.is_our_gap else replace(finding, hint=AT_LOAD)
                self._add([*(self._kernel_findings() if self._label else ()), finding])
                self.is_unfinished = error.unfinished
            self.output = self._worker.output
            if secret and self.is_complete and hidden.is_wanted(self.findings):
                with hidden.discreetly():
                    self._run_hidden(secret)
            if reference and self.is_complete and not self.errors:
                outcome = sampled.run(self._worker, folder, self._harness)
                self.findings += outcome.findings
                self.sampled = outcome.notes

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def _run_all(self) -> None:
        cases = self._spec.cases
        for number, case in enumerate(cases):
            if (reply := self._run(case, number)) is not None and case is cases[-1]:
                self._measure(reply)
        if self._folder.language == "cuda":
            try:
                self._run(cases[0], 0, unoptimized=True)
            except AnswerError as error:
                # Unoptimised code keeps parts of the toolkit's headers that nothing uses.
                if not error.finding.is_our_gap:
                    raise
        for number, case in enumerate(self._spec.later_cases, len(cases)):
            if not self.errors:  # it would only slow down a poor answer
                self._run(case, number)
        self.is_complete = True

    def _run_hidden(self, secret: str) -> None:
        spec, later = self._spec, [] if self.errors else self._spec.later_cases
        public, self.findings, stop = self.findings, [], []
        try:
            for number, case in enumerate([*spec.cases, *later]):
                self._run(case, number, secret=secret)
        except AnswerError as error:
            self._add(self._kernel_findings())
            stop, self.is_complete = [error.finding], False
        found = [*filter(hidden.bears_on_right_or_safe, self.findings), *stop]
        self.findings = public + hidden.veiled(found, public)

    def _add(self, findings: Iterable[Finding | None]) -> None:
        self.findings += [replace(finding, case=self._label) for finding in findings if finding]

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

    def _run(self, case: Case, number: int, *, unoptimized: bool = False, secret: str = "") -> Any:
        """Returns the child's reply, or None if the numbers or the rules were not right."""
        folder, spec, mirror = self._folder, self._spec, self._worker.mirror
        self._label = str(case) + ", built with -G" * unoptimized
        mirror.begin(self._limit * (UNOPTIMIZED_FACTOR if unoptimized else 1))
        arguments = case.make(folder.id, number, unoptimized, secret=secret)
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
        # On a tiny or ragged case, the edges would be most of what advice on speed describes.
        is_typical = case is spec.cases[-1] and not unoptimized
        found = (it for it in self._kernel_findings() if is_typical or it.kind not in SPEED_KINDS)
        self._add([*found, *map(self._as_the_exercise_has_it, _reported(reply)), *faults])
        return None if faults else reply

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
        return [finding for finding in (*wrong, *changed, broken) if finding]

    def _measure(self, reply: Any) -> None:
        self.counters.update(host_counts(_section(reply, "counters")))
        by_line: dict[Location, Counter[str]] = defaultdict(Counter)
        with contextlib.suppress(KeyError, TypeError, ValueError):
            for place, counts in reply["by_line"]:
                by_line[Location.from_json(place)].update(host_counts(counts))
        for report in self._worker.mirror.reports:
            accumulate(self.counters, report.counters)
            for place, counters in report.by_line.items():
                by_line[place].update(counters)
        for counts in (self.counters, *by_line.values()):
            counts["all_launches"] = counts["launches"] + counts["library_launches"]
        launches = [report.launch for report in self._worker.mirror.reports]
        budgeted = [budget.counter for budget in self._spec.budgets]
        self.counters.update(assembled_counts(budgeted, launches))
        self.counters.update(serial_counts(budgeted, self._worker.mirror.reports))
        for budget in self._spec.budgets:
            reference = self._reference.counters if self._reference else self.counters
            self.spending.append(spending := spend(budget, self.counters, reference))
            if not spending.is_met:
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
