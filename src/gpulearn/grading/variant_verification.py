"""Checks an exercise's variants: each can be solved, and no other variant's answer solves it.

Expected values are compared in NumPy for many variants. The emulator grades just enough of them to
cover every value of every structural choice.
"""

from __future__ import annotations

import functools
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpulearn.findings import SPEED_KINDS, UsageError
from gpulearn.grading.answers import own_code
from gpulearn.grading.cases import numbered_cases
from gpulearn.grading.comparison import misses
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.grader import grade
from gpulearn.grading.spec import Exercise, Tolerance
from gpulearn.grading.variants import Variants
from gpulearn.grading.verdict import Verdict

SAMPLED_VARIANTS = 40
MAX_COST_RATIO = 2  # between the instructions that two variants' references run


def variant_problems(folder: ExerciseFolder) -> Iterator[str]:
    """Yield what is wrong with an exercise's variants."""
    yield from expected_value_problems(folder)
    yield from grading_problems(folder)


def summary(verdict: Verdict) -> str:
    """Return a verdict's status and findings, on one line."""
    found = "; ".join(f"{finding.kind}: {finding.message}" for finding in verdict.findings)
    return f"{verdict.status} ({found or verdict.note or 'no finding'})"


def covering_tokens(folder: ExerciseFolder) -> list[str]:
    """Return a few variants that have each value of each choice, and both ends of each constant."""
    variants, generator = folder.variants, random.Random(folder.id)
    count = max([2, *map(len, variants.choices.values())])
    columns = {
        name: [index % len(values) for index in range(count)]
        if name in variants.choices
        else [index * (len(values) - 1) // (count - 1) for index in range(count)]
        for name, values in variants.axes.items()
    }
    for column in columns.values():
        generator.shuffle(column)
    rows = ({name: column[index] for name, column in columns.items()} for index in range(count))
    return [variants.token(variants.number(row)) for row in rows]


def _neighbors(variants: Variants, token: str) -> Iterator[tuple[str, str]]:
    """Yield the nearest variants, which have the next value of one parameter, and its name."""
    positions = variants.positions(variants.number_of(token))
    for name, values in variants.axes.items():
        is_last_constant = name in variants.constants and positions[name] == len(values) - 1
        position = (positions[name] + (-1 if is_last_constant else 1)) % len(values)
        yield name, variants.token(variants.number(positions | {name: position}))


def _is_far(got: Mapping[str, Any], expected: Mapping[str, np.ndarray], spec: Exercise) -> bool:
    """Return whether an answer that gives `got`, give or take the tolerance, must fail."""
    for name, values in expected.items():
        tolerance = spec.tolerance_of(name)
        twice = Tolerance(2 * tolerance.relative, 2 * tolerance.absolute)
        if (
            name not in got
            or got[name].shape != values.shape
            or misses(got[name], values, twice).any()
        ):
            return True
    return False


def _problems_of(folder: ExerciseFolder, token: str) -> Iterator[str]:
    variants, spec = folder.variants, folder.variants.spec(folder.spec, token)

    @functools.cache
    def case_values(index: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arguments = spec.cases[index].make(folder.id, index, False)
        return arguments, spec.results_for(spec.cases[index], arguments)

    def rejects(other: Exercise) -> bool:
        for index, case in enumerate(spec.cases):
            arguments, expected = case_values(index)
            try:
                got = other.results_for(case, arguments)
            except Exception:  # its answer cannot even take these arguments
                return True
            if _is_far(got, expected, spec):
                return True
        return False

    statement = folder.with_variant(token).statement
    if spec.entry != folder.spec.entry or spec.entry not in statement:
        yield f"must keep the entry {folder.spec.entry}, and name it in its statement"
    first = case_values(0)[1]
    if not _is_far({name: np.zeros_like(values) for name, values in first.items()}, first, spec):
        yield "accepts zeros in its first case"
    if not rejects(folder.spec):
        yield "accepts the results of the default form"
    for name, neighbor in _neighbors(variants, token):
        if not rejects(variants.spec(folder.spec, neighbor)):
            yield f"accepts the results of a variant with the next value of `{name}`"
        if folder.with_variant(neighbor).statement == statement:
            yield f"has a statement that does not depend on `{name}`"


def expected_value_problems(folder: ExerciseFolder, count: int = SAMPLED_VARIANTS) -> Iterator[str]:
    """Compare variants' expected values with those of their neighbors and of the default form."""
    variants, generator = folder.variants, random.Random(folder.id)
    sampled = (variants.token(generator.randrange(variants.count)) for _ in range(count))
    first_with: dict[str, str] = {}
    for token in dict.fromkeys([*covering_tokens(folder), *sampled]):
        try:
            with np.errstate(all="ignore"):
                first_with = dict.fromkeys(_problems_of(folder, token), token) | first_with
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"{_described(folder, token)} fails: {error!r}") from None
    for problem, token in first_with.items():
        yield f"{_described(folder, token)} {problem}"


def _described(folder: ExerciseFolder, token: str) -> str:
    return f"variant {token} {folder.variants.parameters(token)}"


def grading_problems(folder: ExerciseFolder) -> Iterator[str]:
    """Grade variants' references, which must pass at a similar cost, and answers that must fail."""
    tokens, costs = covering_tokens(folder), {}
    first = folder.with_variant(tokens[0])
    wrong = {"the default solution": own_code(folder, "solution")}
    for variant in map(folder.with_variant, tokens if first.has_solution else ()):
        verdict = grade(variant, own_code(variant, "solution"))
        if not verdict.passed or any(found.kind not in SPEED_KINDS for found in verdict.findings):
            yield f"{_described(folder, variant.variant)} should pass, and got {summary(verdict)}"
            return
        costs[variant.variant] = verdict.counters.get("warp_instructions", 0)
    if costs:
        _, token = next(_neighbors(folder.variants, first.variant))
        wrong["a neighbor's solution"] = own_code(folder.with_variant(token), "solution")
        if max(costs.values()) > MAX_COST_RATIO * min(costs.values()):
            yield f"variants differ over {MAX_COST_RATIO} times in instructions run: {costs}"
    for name, code in wrong.items():
        # One wrong case fails an answer, and the first usually is.
        verdicts = (grade(first, code, only=case) for case in numbered_cases(first))
        if not any(verdict.status == "failed" for verdict in verdicts):
            yield f"{name} should fail {_described(folder, first.variant)}"
    if (verdict := grade(first, own_code(first, "stub"))).status != "not-attempted":
        yield f"a variant's stub should be not-attempted, and got {summary(verdict)}"
