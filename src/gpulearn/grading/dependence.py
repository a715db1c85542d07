"""Checks that an answer's results depend on its inputs through its kernels, and nothing else.

Each case runs again on other values. The results must follow them, while all that the host gives
the kernels stays the same, apart from copies of the inputs and of kernels' results.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpulearn.findings import Finding, Kind
from gpulearn.grading import staging, tasks
from gpulearn.grading.comparison import misses
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.rules import OWN_WORK
from gpulearn.grading.spec import Case, Exercise, Tolerance, is_floating
from gpulearn.workers.code import Code
from gpulearn.workers.transcript import Step, Transcript, computed_by_host
from gpulearn.workers.worker import AnswerError, Worker

# Nobody has checked the reference's rounding on the other values, so only a gross error counts.
TOLERANCE_FACTOR = 10
FROM_THE_INPUTS = "Your kernel must compute the result from its inputs, on every call."
OTHER_VALUES = "the same shapes, with other values"


@dataclass(frozen=True)
class Call:
    """A case whose results were right, as the child returned them."""

    case: Case
    arguments: dict[str, Any]
    steps: Sequence[Step]
    results: dict[str, Any]

    @property
    def transcript(self) -> Transcript:
        arrays = {name: v for name, v in self.arguments.items() if isinstance(v, np.ndarray)}
        inputs = {name: values for name, values in arrays.items() if name not in self.case.outputs}
        return Transcript(inputs, self.steps, _arrays(self.results))


Twin = tuple[Call, dict[str, Any]]  # a call, and the other arguments for its case


@dataclass(frozen=True)
class Dependence:
    """The check, for one answer."""

    folder: ExerciseFolder
    code: Code
    work_limit: int
    sandboxed: bool

    def check(self, calls: Sequence[Call], worker: Worker, harness: str | None) -> Finding | None:
        """Repeat the first calls that `worker` made. Any finding but `broken-rule` may end it.

        An answer may keep state between calls, such as a counter. Only a new process repeats that
        state, so one must confirm any difference.
        """
        spec, language = self.folder.spec, self.folder.language
        if language == "pytorch" or spec.may_use_libraries:
            return None
        # The seed covers all that the host sent, so no answer can send the results of both runs.
        seed = "".join(call.transcript.digest() for call in calls)
        twins = [(call, _other_arguments(spec, call, seed)) for call in calls]
        try:
            if not any(self._differences(twins, worker, harness, is_final=False)):
                return None
            with Worker(language, self.code, sandboxed=self.sandboxed) as fresh:
                harness = staging.send_harness(fresh, self.folder) if self.sandboxed else harness
                fresh.mirror.begin(self.work_limit)
                tasks.load_in(fresh, self.code, spec.entry)
                return next(self._differences(twins, fresh, harness, is_final=True), None)
        except AnswerError as error:
            return replace(error.finding, case=OTHER_VALUES)

    def _differences(
        self, twins: Sequence[Twin], worker: Worker, harness: str | None, *, is_final: bool
    ) -> Iterator[Finding]:
        spec = self.folder.spec
        for call, arguments in twins:
            worker.mirror.begin(self.work_limit, checked=False)
            reply = worker.call(
                tasks.run_case,
                language=self.folder.language,
                arguments=arguments,
                outputs=call.case.outputs,
                offsets=call.case.offsets,
                on_device=spec.arrays_on == "device",
                harness=harness,
                memory_cap=spec.memory_cap,
                unoptimized=False,
            )
            results = reply.get("results") if isinstance(reply, dict) else None
            results = results if isinstance(results, dict) else {}
            twin = Call(call.case, arguments, worker.mirror.steps, results)
            if finding := _difference(spec, call, twin, is_final=is_final):
                yield replace(finding, case=str(call.case))


def _other_arguments(spec: Exercise, call: Call, seed: str) -> dict[str, Any]:
    """Draw new values. Integers that steer the work, such as lengths and labels, are kept."""
    arguments, inputs = call.case.make("dependence", secret=seed), call.transcript.inputs
    generator = np.random.default_rng(list(seed.encode()))
    has_floats = any(map(is_floating, inputs.values()))
    for name, values in inputs.items():
        if is_floating(values):
            continue
        if name in spec.host_may_read or (has_floats and values.itemsize > 1):
            arguments[name] = values
        elif values.itemsize == 1:  # among independent draws, every pair of bytes would occur
            distinct, positions = np.unique(values, return_inverse=True)
            arguments[name] = generator.permutation(distinct)[positions].reshape(values.shape)
    return arguments


def _arrays(results: dict[str, Any]) -> dict[str, np.ndarray]:
    pairs = {name: pair for name, pair in results.items() if isinstance(pair, list) and pair}
    return {name: pair[0] for name, pair in pairs.items() if isinstance(pair[0], np.ndarray)}


def _difference(spec: Exercise, call: Call, twin: Call, *, is_final: bool) -> Finding | None:
    first, second = call.transcript, twin.transcript
    expected = spec.results_for(twin.case, twin.arguments)
    first = replace(first, results={name: first.results[name] for name in expected})
    for name, values in expected.items():
        got, before = second.results.get(name), first.results[name]
        if (
            got is None
            or (got.shape, got.dtype) != (before.shape, before.dtype)
            or _is_wrong(got, values, spec.tolerance_of(name), before if is_final else None)
        ):
            message = f"`{name}` is right for this case's values, and wrong for others"
            return Finding(Kind.BROKEN_RULE, message, hint=FROM_THE_INPUTS)
    if computed := computed_by_host(first, second):
        what, launch = computed
        message = f"the host code computes with the inputs: other values change {what}"
        return Finding(Kind.BROKEN_RULE, message, launch.caller if launch else (), OWN_WORK)
    return None


def _is_wrong(
    got: np.ndarray, expected: np.ndarray, tolerance: Tolerance, before: np.ndarray | None
) -> bool:
    """Whether any element is wrong or, given the result `before`, most that should have changed."""
    if before is None:
        return bool(misses(got, expected, tolerance).any())
    wide = Tolerance(tolerance.relative * TOLERANCE_FACTOR, tolerance.absolute * TOLERANCE_FACTOR)
    changed = misses(before, expected, wide)
    return bool(2 * (misses(got, expected, wide) & changed).sum() > changed.sum())
