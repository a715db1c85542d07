"""Grades an answer: right, safe, and within the budgets that the reference solution sets."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import traceback
from collections.abc import Set
from dataclasses import replace
from pathlib import Path

from gpulearn.findings import SPEED_KINDS, UNSAFE_KINDS, Finding, Kind, UsageError, distinct
from gpulearn.grading import disks, hidden
from gpulearn.grading.answers import own_code
from gpulearn.grading.cases import NumberedCase
from gpulearn.grading.exercise import VARIANTS, ExerciseFolder
from gpulearn.grading.rank_trial import RankTrial
from gpulearn.grading.trial import Reference, Trial
from gpulearn.grading.verdict import Status, Verdict, trimmed
from gpulearn.storage import cached
from gpulearn.submission.extraction import is_stub
from gpulearn.workers import sandbox
from gpulearn.workers.code import Code
from gpulearn.workers.forks import WorkerFaultError
from gpulearn.workers.sandbox import shortage
from gpulearn.workers.sandbox.restraint import restrained
from gpulearn.workers.worker import Worker

UNCHANGED = "This is the starting code, unchanged. Here is what it does."
_COMPILERS = ("torch", "triton", "numba", "numpy", "nvidia-nvvm", "nvidia-cuda-nv", "cuda-bindings")


def grade(
    folder: ExerciseFolder,
    code: Code,
    secret: str = "",
    sandboxed: bool = False,
    only: NumberedCase | None = None,
) -> Verdict:
    """Always on the emulator, so that a grade does not depend on the machine.

    With a `secret`, an answer that is right must be right and safe on hidden values too. With
    `only`, just that public case runs.
    """
    undefined = Verdict(folder.id, "not-attempted", note=f"Nothing defines `{folder.spec.entry}`.")
    if not code:
        return undefined
    if sandboxed:
        _check_sandbox(folder)
    try:
        with restrained() if sandboxed else contextlib.nullcontext():
            reference, kills = _reference(folder, sandboxed), shortage.kills()
            if secret and not folder.variant:
                _check_secret(folder, reference, secret, sandboxed)
            trial = _trial(folder, code, reference, secret, sandboxed, only)
            if folder.variant and folder.has_solution and _fails_only_hidden_cases(trial):
                _check_secret(folder, reference, secret, sandboxed)  # too slow to do for everyone
            disks.check(trial.errors, is_trusted=not sandboxed)
            if sandboxed:
                shortage.check(trial.errors, kills)
            verdict = _judge(folder, code, trial) if trial.is_defined else undefined
        verdict = replace(verdict, only_case=only.number if only else None)
        return trimmed(verdict) if sandboxed else verdict
    except UsageError:
        raise
    except disks.DiskError as error:
        note = str(error)
    except WorkerFaultError as error:
        note = disks.cause(str(error)) or f"{error}\n`gpulearn doctor` checks the installation."
    except Exception as error:
        note = disks.cause(str(error)) or traceback.format_exc(-3)
    return trimmed(Verdict(folder.id, "grader-error", note=note))


def grade_without_budgets(folder: ExerciseFolder, code: Code) -> Verdict:
    """For an exercise whose reference solution is not at hand."""
    try:
        trial = Trial(folder, code, None, is_answer=True)
        disks.check(trial.errors, is_trusted=True)
    except (WorkerFaultError, OSError) as error:
        return Verdict(folder.id, "grader-error", note=disks.cause(str(error)) or str(error))
    if not trial.is_defined:
        return Verdict(folder.id, "not-attempted", note=f"Nothing defines `{folder.spec.entry}`.")
    return replace(_judge(folder, code, trial), within_budget=None)


def _check_sandbox(folder: ExerciseFolder) -> None:
    if obstacle := sandbox.obstacle():
        raise UsageError(obstacle)
    if sandbox.is_visible(folder.path):
        raise UsageError(
            f"{folder.path} lies among the libraries, where students' code could read its "
            "solution. Move it elsewhere."
        )


def prepare(folder: ExerciseFolder) -> None:
    """Pay ahead for what a first grade needs: the libraries, and the reference's counts."""
    with contextlib.suppress(Exception):  # `grade` will meet the same fault, and report it
        with Worker(folder.language):
            pass
        _reference(folder)


def _trial(
    folder: ExerciseFolder,
    code: Code,
    reference: Reference | None,
    secret: str,
    sandboxed: bool,
    only: NumberedCase | None = None,
) -> Trial | RankTrial:
    kind = RankTrial if folder.spec.ranks else Trial
    return kind(folder, code, reference, secret=secret, sandboxed=sandboxed, only=only)


@functools.cache
def installation_digest() -> str:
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


def _fails_only_hidden_cases(trial: Trial | RankTrial) -> bool:
    return {error.case for error in trial.errors} == {hidden.CASE}


def _reference(folder: ExerciseFolder, sandboxed: bool = False) -> Reference:
    folder = folder.default  # so that all variants have the same budgets

    def measure() -> str:
        trial = _trial(folder, own_code(folder, "solution"), None, "", sandboxed)
        if trial.errors or not trial.is_defined:
            reasons = "; ".join(f"{it.kind}: {it.message}" for it in trial.errors[:1])
            reason = reasons or "it defines no entry"
            raise WorkerFaultError(f"the reference solution of {folder.id} fails ({reason})")
        return json.dumps([trial.counters, trial.most_work])

    return Reference(*json.loads(cached("reference", _key(folder, sandboxed), measure)))


def _key(folder: ExerciseFolder, sandboxed: bool) -> tuple[object, ...]:
    files = [path.read_bytes() for path in sorted(folder.path.glob("*.py"))]
    if folder.variant:
        files += [path.read_bytes() for path in sorted(folder.path.glob(f"{VARIANTS}/*.*"))]
    return folder.id, folder.variant, files, installation_digest(), sandboxed


def _check_secret(
    folder: ExerciseFolder, reference: Reference, secret: str, sandboxed: bool
) -> None:
    """Some draw of the values may be one that even the reference rounds too far."""

    def attempt() -> str:
        kills = shortage.kills()
        errors = _trial(folder, own_code(folder, "solution"), reference, secret, sandboxed).errors
        shortage.check(errors, kills)
        if errors and (folder.variant or errors[0].case != hidden.CASE):
            reason = errors[0].message
            raise WorkerFaultError(f"the reference solution of {folder.id} fails ({reason})")
        if errors:
            raise UsageError(
                f"With this secret, the reference solution of {folder.id} itself fails on hidden "
                f"inputs ({errors[0].kind}). Choose another secret."
            )
        return "passed"

    cached("secret", (_key(folder, sandboxed), secret), attempt)


def _judge(folder: ExerciseFolder, code: Code, trial: Trial | RankTrial) -> Verdict:
    errors, note = trial.errors, ""
    status: Status = "passed" if trial.is_complete and not errors else "failed"
    if trial.is_unfinished:
        where = next((f" on line {at.line}" for at in errors[-1].locations), "")
        note = f"Replace the `raise NotImplementedError`{where} with your code."
        return Verdict(
            folder.id,
            "not-attempted",
            output=trial.output,
            note=note,
            output_by_case=tuple(trial.output_by_case),
        )
    if errors and all(finding.is_our_fault for finding in errors):
        status = "grader-error"
    elif errors and is_stub(code, folder.outline):
        status, note = "not-attempted", UNCHANGED

    def unless(failing: Set[str], is_known: bool) -> bool | None:
        return False if any(it.kind in failing for it in errors) else True if is_known else None

    return Verdict(
        folder.id,
        status,
        _ordered(trial.findings),
        right=unless(hidden.NOT_RIGHT, trial.is_complete),
        safe=unless(UNSAFE_KINDS, trial.is_complete),
        # Advice on speed is an error only where the exercise says that it must be heeded.
        within_budget=unless(
            {Kind.OVER_BUDGET, Kind.OUT_OF_MEMORY, *SPEED_KINDS}, bool(trial.counters)
        ),
        budgets=tuple(trial.spending),
        counters=dict(trial.counters),
        output=trial.output,
        note=note,
        sampled=trial.sampled,
        unjudged_budgets=tuple(trial.unjudged),
        output_by_case=tuple(trial.output_by_case),
    )


def _ordered(findings: list[Finding]) -> tuple[Finding, ...]:
    return tuple(
        sorted(distinct(findings), key=lambda it: (it.severity != "error", not it.locations))
    )
