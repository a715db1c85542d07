"""Checks that an answer's results depend on its inputs through its kernels, and nothing else.

Each case runs again on other values. The results must follow them, while all that the host gives
the kernels stays the same, apart from copies of the inputs and of kernels' results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpulearn.findings import Finding, Kind
from gpulearn.grading.comparison import misses
from gpulearn.grading.rules import OWN_WORK
from gpulearn.grading.spec import Case, Exercise, Tolerance, is_floating
from gpulearn.workers.transcript import Step, Transcript, computed_by_host
from gpulearn.workers.worker import AnswerError

# Nobody has checked the reference's rounding on the other values, so only a gross error counts.
TOLERANCE_FACTOR = 10
FROM_THE_INPUTS = "Your kernel must compute the result from its inputs, on every call."
OTHER_VALUES = "the same shapes, with other values"


@dataclass(frozen=True)
class RecordedCall:
    """A case whose results were right, as the child returned them."""

    case: Case
    arguments: dict[str, Any]
    steps: Sequence[Step]
    results: dict[str, Any]
    case_number: int

    @property
    def transcript(self) -> Transcript:
        """The call's input arrays, launches and results."""
        arrays = {
            name: value for name, value in self.arguments.items() if isinstance(value, np.ndarray)
        }
        inputs = {name: values for name, values in arrays.items() if name not in self.case.outputs}
        return Transcript(inputs, self.steps, _arrays(self.results))


def check(
    spec: Exercise,
    calls: Sequence[RecordedCall],
    repeat: Callable[[RecordedCall, dict[str, Any]], RecordedCall],
    restart: Callable[[], None],
) -> Finding | None:
    """Repeat the calls on other values. After any finding but `broken-rule`, the child may be dead.

    An answer may keep state between calls, such as a counter. Only a new process repeats that
    state, so any difference must be confirmed after a `restart`.
    """
    # The seed covers all that the host sent, so no answer can send the results of both runs.
    seed = "".join(call.transcript.digest() for call in calls)
    pairs = [(call, _other_arguments(spec, call, seed)) for call in calls]

    def first_difference(*, is_final: bool) -> Finding | None:
        for call, arguments in pairs:
            if finding := _difference(spec, call, repeat(call, arguments), is_final=is_final):
                return replace(finding, case=str(call.case), case_number=call.case_number)
        return None

    try:
        if not first_difference(is_final=False):
            return None
        restart()
        return first_difference(is_final=True)
    except AnswerError as error:
        return replace(error.finding, case=OTHER_VALUES, case_number=0)


def _other_arguments(spec: Exercise, call: RecordedCall, seed: str) -> dict[str, Any]:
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


def _difference(
    spec: Exercise, call: RecordedCall, twin: RecordedCall, *, is_final: bool
) -> Finding | None:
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
