"""Runs one answer through an exercise's cases, and gathers what happened."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from gpulearn.analysis.traffic import accumulate
from gpulearn.emulator.machine import DEFAULT_WORK_LIMIT
from gpulearn.findings import Finding, Location
from gpulearn.grading import rules, tasks
from gpulearn.grading.comparison import changed_input, compare
from gpulearn.grading.counters import HOST_LABELS
from gpulearn.grading.folder import ExerciseFolder
from gpulearn.workers.code import Code
from gpulearn.workers.worker import AnswerError, Worker


@dataclass
class Trial:
    """`counters` and `by_line` are those of the last case, and stay None unless it was right."""

    findings: list[Finding] = field(default_factory=list)
    is_defined: bool = True
    is_unfinished: bool = False
    is_complete: bool = False
    most_work: int = 0
    counters: Counter[str] | None = None
    by_line: dict[Location, Counter[str]] = field(default_factory=dict)
    output: str = ""


def run_trial(folder: ExerciseFolder, code: Code, work_limit: int = DEFAULT_WORK_LIMIT) -> Trial:
    trial, cases = Trial(), range(len(folder.spec.cases))
    runs = [(number, False) for number in cases] + [(0, True)] * (folder.language == "cuda")
    with Worker(folder.language, code) as worker:
        label = ""
        try:
            chunks = [asdict(chunk) for chunk in code]
            trial.is_defined = (
                worker.call(tasks.load, chunks=chunks, entry=folder.spec.entry) is True
            )
            for number, unoptimized in runs if trial.is_defined else ():
                label = str(folder.spec.cases[number]) + ", built with -G" * unoptimized
                worker.mirror.begin(work_limit * (10 if unoptimized else 1))
                found = _run_case(worker, folder, number, unoptimized, trial)
                trial.findings += _labelled(_kernel_findings(worker) + found, label)
            trial.is_complete = trial.is_defined
        except AnswerError as error:
            trial.findings += _labelled([*_kernel_findings(worker), error.finding], label)
            trial.is_unfinished = error.unfinished
        trial.output = worker.output
    return trial


def _labelled(findings: Sequence[Finding], label: str) -> list[Finding]:
    return [replace(finding, case=label) for finding in findings]


def _kernel_findings(worker: Worker) -> list[Finding]:
    return [finding for report in worker.mirror.reports for finding in report.findings]


def _run_case(
    worker: Worker, folder: ExerciseFolder, number: int, unoptimized: bool, trial: Trial
) -> list[Finding]:
    spec, mirror = folder.spec, worker.mirror
    case = spec.cases[number]
    arguments = case.make(folder.id, number, unoptimized)
    reply = worker.call(
        tasks.run_case,
        language=folder.language,
        arguments=arguments,
        outputs=case.outputs,
        on_device=spec.arrays_on == "device",
        harness=folder.harness,
        memory_cap=spec.memory_cap,
        unoptimized=unoptimized,
    )
    results, after, host_counters = (
        _section(reply, key) for key in ("results", "inputs", "counters")
    )
    inputs = {
        n: v for n, v in arguments.items() if isinstance(v, np.ndarray) and n not in case.outputs
    }
    expected = spec.results_for(case, arguments)
    wrong = [
        compare(name, results.get(name), it, spec, spec.tolerance) for name, it in expected.items()
    ]
    found = [
        *wrong,
        *(changed_input(name, values, after.get(name)) for name, values in inputs.items()),
    ]
    if folder.language != "pytorch":
        broken = rules.check_launches(mirror, folder.language)
        if not broken and not any(wrong):
            broken = rules.check_authorship(
                mirror, inputs, {name: results[name][0] for name in expected}
            )
        found.append(broken)
    trial.most_work = max(trial.most_work, 0 if unoptimized else mirror.work)
    if number == len(spec.cases) - 1 and not unoptimized and not any(found):
        sent = host_counters.items()
        trial.counters = Counter({k: v for k, v in sent if k in HOST_LABELS and isinstance(v, int)})
        for report in mirror.reports:
            accumulate(trial.counters, report.counters)
            for place, counters in report.by_line.items():
                trial.by_line.setdefault(place, Counter()).update(counters)
    return [finding for finding in found if finding]


def _section(reply: Any, key: str) -> dict[str, Any]:
    """Nothing that a child sends is taken on trust, not even its shape."""
    section = reply.get(key) if isinstance(reply, dict) else None
    return section if isinstance(section, dict) else {}
