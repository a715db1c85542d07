"""Grades an answer: right, safe, and within the budgets that the reference solution sets."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import json
import math
import traceback
from collections.abc import Set
from dataclasses import replace
from pathlib import Path

from gpulearn.findings import UNSAFE_KINDS, Finding, UsageError, distinct
from gpulearn.grading.answers import is_stub, own_code
from gpulearn.grading.counters import label
from gpulearn.grading.folder import ExerciseFolder
from gpulearn.grading.spec import Budget
from gpulearn.grading.trial import Trial, run_trial
from gpulearn.grading.verdict import Spending, Status, Verdict
from gpulearn.storage import cached
from gpulearn.workers.code import Code
from gpulearn.workers.forks import WorkerFaultError

# An answer may do this many times the reference's work on a case, and never less than the floor.
WORK_FACTOR = 30
WORK_FLOOR = 4_000_000_000
_COMPILERS = ("torch", "triton", "numba", "numpy", "nvidia-nvvm", "nvidia-cuda-nv", "cuda-bindings")


def grade(folder: ExerciseFolder, code: Code) -> Verdict:
    """Always on the emulator, so that a grade does not depend on the machine."""
    undefined = Verdict(folder.id, "not-attempted", note=f"Nothing defines `{folder.spec.entry}`.")
    if not code:
        return undefined
    try:
        counters, work = _reference(folder)
        trial = run_trial(folder, code, max(WORK_FLOOR, WORK_FACTOR * work))
        return _judge(folder, code, trial, counters) if trial.is_defined else undefined
    except UsageError:
        raise
    except WorkerFaultError as error:
        note = f"{error}\n`gpulearn doctor` checks the installation."
    except Exception:
        note = traceback.format_exc(-3)
    return Verdict(folder.id, "grader-error", note=note)


@functools.cache
def _installation() -> str:
    """Whatever could change a count: our own code, and the compilers."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    for distribution in sorted(_installed_compilers()):
        digest.update(distribution.encode())
    return digest.hexdigest()


def _installed_compilers() -> list[str]:
    # The folder's name has the version; parsing every package's metadata would take far longer.
    names = (getattr(it, "_path", Path()).name for it in importlib.metadata.distributions())
    return [name for name in names if name.replace("_", "-").startswith(_COMPILERS)]


def _reference(folder: ExerciseFolder) -> tuple[dict[str, int], int]:
    def measure() -> str:
        trial = run_trial(folder, own_code(folder, "solution"))
        errors = [finding for finding in trial.findings if finding.severity == "error"]
        if errors or trial.counters is None:
            reason = f"{errors[0].kind}: {errors[0].message}" if errors else "it defines no entry"
            raise WorkerFaultError(f"the reference solution of {folder.id} fails ({reason})")
        return json.dumps([trial.counters, trial.most_work])

    files = [path.read_bytes() for path in sorted(folder.path.glob("*.py"))]
    counters, work = json.loads(cached("reference", (folder.id, files, _installation()), measure))
    return counters, work


def _judge(folder: ExerciseFolder, code: Code, trial: Trial, reference: dict[str, int]) -> Verdict:
    findings, spending = _one_for_each_cause(trial.findings), []
    counters = dict(trial.counters or ())
    for budget in folder.spec.budgets if counters else ():
        theirs, used = reference.get(budget.counter, 0), counters.get(budget.counter, 0)
        limit = (math.ceil if budget.is_floor else math.floor)(theirs * budget.factor)
        spending.append(Spending(budget.counter, used, theirs, limit, budget.is_floor))
        if not spending[-1].is_met:
            overspent = _overspent(budget, spending[-1], trial)
            findings.append(replace(overspent, case=str(folder.spec.cases[-1])))
    errors = [finding for finding in findings if finding.severity == "error"]
    kinds = {finding.kind for finding in errors}
    status: Status = "failed" if errors else "passed"
    note = ""
    if errors and all(finding.is_our_gap for finding in errors):
        status = "grader-error"
    elif trial.is_unfinished:
        where = next((f" on line {at.line}" for at in findings[-1].locations), "")
        note = f"Replace the `raise NotImplementedError`{where} with your code."
        return Verdict(folder.id, "not-attempted", output=trial.output, note=note)
    elif errors and is_stub(code, folder):
        status, note = (
            "not-attempted",
            "This is the starting code, unchanged. Here is what it does.",
        )

    def unless(failing: Set[str], is_known: bool) -> bool | None:
        return False if kinds & failing else True if is_known else None

    return Verdict(
        folder.id,
        status,
        tuple(findings),
        right=unless({"wrong-result", "broken-rule"}, trial.is_complete),
        safe=unless(UNSAFE_KINDS, trial.is_complete),
        within_budget=unless({"over-budget", "out-of-memory"}, bool(counters)),
        budgets=tuple(spending),
        counters=counters,
        output=trial.output,
        note=note,
    )


def _one_for_each_cause(findings: list[Finding]) -> list[Finding]:
    """Wrong numbers and broken rules have no line, so the first of each stands for all."""
    kept: list[Finding] = []
    for finding in distinct(findings):
        if finding.locations or not any(
            (it.kind, it.locations) == (finding.kind, ()) for it in kept
        ):
            kept.append(finding)
    return sorted(kept, key=lambda it: (it.severity != "error", not it.locations))


def _overspent(budget: Budget, spending: Spending, trial: Trial) -> Finding:
    bound = "at least" if budget.is_floor else "at most"
    message = (
        f"{spending.used:,} {label(budget.counter)}, where the reference has "
        f"{spending.reference:,} and the budget is {bound} {spending.limit:,}"
    )
    shares = [(counters[budget.counter], place) for place, counters in trial.by_line.items()]
    share, place = max(shares, key=lambda pair: pair[0], default=(0, None))
    places = (
        (replace(place, note=f"{share:,} of them"),)
        if place and share and not budget.is_floor
        else ()
    )
    return Finding("over-budget", message, places, budget.hint)
