"""The trial loop: takes one answer through an exercise's cases, and gathers the evidence."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from gpulearn.findings import INCORRECT_KINDS, SPEED_KINDS, Finding, Kind, errors_in
from gpulearn.grading import hidden
from gpulearn.grading.budgets import budget_usage
from gpulearn.grading.cases import NumberedCase
from gpulearn.grading.sampled import SampledRun
from gpulearn.grading.spec import Budget, Exercise
from gpulearn.grading.verdict import BudgetUsage, CaseOutput

BUDGET_KINDS = SPEED_KINDS | {Kind.OVER_BUDGET}  # as errors, they leave an answer right and safe
AT_LOAD = 'This ran as the file was loaded. Put experiments under `if __name__ == "__main__":`.'


@dataclass(frozen=True)
class Reference:
    """What the reference solution counted, and its most kernel work on one case."""

    counters: dict[str, int]
    most_work: int


@dataclass(frozen=True)
class CaseCounts:
    """One case's counters, and a function that explains a budget which they exceed."""

    counters: Counter[str]
    is_right: bool  # counts that come from wrong results are shown, but not judged
    explain: Callable[[Budget, BudgetUsage], Finding]


@dataclass(frozen=True)
class CaseRun:
    """What one case, or the loading of the code, showed. `failures` end the trial."""

    findings: Sequence[Finding] = ()
    failures: Sequence[Finding] = ()
    output: str = ""
    work: int = 0
    measure: Callable[[], CaseCounts] | None = None  # valid until the next case runs
    is_defined: bool = True
    is_unfinished: bool = False
    crash_stack: str = ""


class Executor(ABC):
    """Runs an answer's code, and checks what it does on a case."""

    @abstractmethod
    def load(self) -> CaseRun:
        """Run the answer's top-level code."""

    @abstractmethod
    def run(self, case: NumberedCase, *, secret: str, has_failed: bool) -> CaseRun:
        """Run one case, on hidden values if there is a `secret`."""

    @property
    @abstractmethod
    def output(self) -> str:
        """The printed output that a verdict shows."""

    def check_dependence(self) -> Finding | None:
        """Check that the results came from the inputs through kernels, if there are any."""
        return None

    def run_sampled(self, cases: Sequence[NumberedCase], *, afresh: bool) -> SampledRun:
        """Run sampled cases, if there are any, in a new process if `afresh`."""
        return SampledRun()


@dataclass
class TrialResult:
    """The evidence on one answer. It `is_complete` if no case was cut short by a failure."""

    findings: list[Finding] = field(default_factory=list)
    is_defined: bool = True  # the code defines the exercise's entry
    is_unfinished: bool = False  # it raised the starting code's `NotImplementedError`
    is_complete: bool = False
    counters: dict[str, int] = field(default_factory=dict)  # of the last case, if it was right
    budgets: list[BudgetUsage] = field(default_factory=list)
    unjudged_budgets: list[BudgetUsage] = field(default_factory=list)  # if it was wrong
    most_work: int = 0
    output: str = ""
    output_by_case: list[CaseOutput] = field(default_factory=list)
    sampled: SampledRun = field(default_factory=SampledRun)
    crash_stack: str = ""  # never from a hidden case

    @property
    def errors(self) -> list[Finding]:
        """The findings that are errors, and not advice."""
        return errors_in(self.findings)


def run_trial(
    executor: Executor,
    spec: Exercise,
    cases: Sequence[NumberedCase],
    reference: Reference | None,
    secret: str = "",
) -> TrialResult:
    """Run the public cases, then the dependence check, the hidden cases and the sampled cases.

    With no `reference`, the answer's own counts set the budgets, and only public cases run.
    """
    trial = TrialResult()
    trial.is_complete = _load(executor, spec, trial) and _run_public(
        executor, spec, cases, reference, trial
    )
    trial.output = executor.output
    if not (reference and trial.is_complete):
        return trial

    is_right_and_safe = all(error.kind in BUDGET_KINDS for error in trial.errors)
    if is_right_and_safe and (finding := executor.check_dependence()):
        trial.findings.append(finding)
        trial.is_complete = finding.kind == Kind.BROKEN_RULE
    has_passed = not trial.errors

    is_right = not any(error.kind in INCORRECT_KINDS for error in trial.errors)
    if secret and trial.is_complete and is_right:
        with hidden.redacted_faults():
            _run_hidden(executor, spec, cases, secret, trial)

    if has_passed and (sampled := [case for case in cases if case.stage == "sampled"]):
        # A process that has seen hidden values could put them in a message.
        trial.sampled = executor.run_sampled(sampled, afresh=bool(secret))
        trial.findings += trial.sampled.findings
    return trial


def is_budgeted(spec: Exercise, case: NumberedCase) -> bool:
    """Whether this is the case on which budgets are measured."""
    return case.number == len(spec.cases)


def apply_spec(spec: Exercise, finding: Finding) -> Finding:
    """Return a finding with the severity and the hint that the exercise gives its kind."""
    if finding.is_our_fault:
        return finding
    severity = "error" if finding.kind in spec.must_heed else finding.severity
    return replace(finding, severity=severity, hint=spec.if_found.get(finding.kind, finding.hint))


def _load(executor: Executor, spec: Exercise, trial: TrialResult) -> bool:
    run = executor.load()
    _record(trial, run, 0, "")
    for failure in run.failures:
        finding = apply_spec(spec, failure)
        if finding.kind in (Kind.ENDLESS_LOOP, Kind.UNSUPPORTED) and not finding.is_our_fault:
            finding = replace(finding, hint=AT_LOAD)
        trial.findings.append(replace(finding, case="", case_number=0))
    return run.is_defined and not run.failures


def _run_public(
    executor: Executor,
    spec: Exercise,
    cases: Sequence[NumberedCase],
    reference: Reference | None,
    trial: TrialResult,
) -> bool:
    """Run the cases that are emulated in full, and return whether none was cut short."""
    for case in cases:
        if case.stage == "sampled" or (case.stage == "later" and trial.errors):
            break  # the later cases would only slow down a poor answer
        run = executor.run(case, secret="", has_failed=bool(trial.errors))
        _record(trial, run, case.number, case.label)
        trial.findings += _labeled(spec, case, [*run.findings, *run.failures])
        if run.measure and is_budgeted(spec, case):
            exceeded = _judge_budgets(spec, run.measure(), reference, trial)
            trial.findings += _labeled(spec, case, exceeded)
        if run.failures or not run.is_defined:
            return False
    return True


def _run_hidden(
    executor: Executor,
    spec: Exercise,
    cases: Sequence[NumberedCase],
    secret: str,
    trial: TrialResult,
) -> None:
    stages = ("first",) if trial.errors else ("first", "later")
    found: list[Finding] = []
    for case in (case for case in cases if case.stage in stages):
        run = executor.run(case, secret=secret, has_failed=bool(errors_in(found)))
        found += filter(hidden.is_judged, _labeled(spec, case, run.findings))
        if run.failures or not run.is_defined:
            found += run.failures or [Finding(Kind.EXCEPTION, "no result")]
            trial.is_complete = False
            break
    trial.findings += hidden.redact(found, trial.findings)


def _record(trial: TrialResult, run: CaseRun, number: int, label: str) -> None:
    trial.is_defined, trial.is_unfinished = run.is_defined, run.is_unfinished
    trial.most_work, trial.crash_stack = max(trial.most_work, run.work), run.crash_stack
    if run.output:
        trial.output_by_case.append(CaseOutput(number, label, run.output))


def _labeled(spec: Exercise, case: NumberedCase, findings: Iterable[Finding]) -> list[Finding]:
    return [
        replace(apply_spec(spec, finding), case=case.label, case_number=case.number)
        for finding in findings
    ]


def _judge_budgets(
    spec: Exercise, measurement: CaseCounts, reference: Reference | None, trial: TrialResult
) -> list[Finding]:
    """Record what was spent of each budget, and return a finding for each that is exceeded."""
    counters = measurement.counters
    baseline = reference.counters if reference else counters
    spent = [budget_usage(budget, counters, baseline) for budget in spec.budgets]
    if not measurement.is_right:
        trial.unjudged_budgets = spent
        return []
    trial.counters, trial.budgets = dict(counters), spent
    pairs = zip(spec.budgets, spent, strict=True)
    return [measurement.explain(budget, used) for budget, used in pairs if not used.is_met]
