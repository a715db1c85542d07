"""Defines an exercise's variants: forms of its task that differ in structure and in constants.

They are declared in the exercise's `variants` folder. A token names one variant. It holds the
variant's number and a checksum of its parameters, and nothing else.
"""

from __future__ import annotations

import functools
import hashlib
import math
import re
import runpy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jinja2

from gpulearn.findings import UsageError
from gpulearn.grading import formulas
from gpulearn.grading.spec import Budget, Exercise, Formula, Slip
from gpulearn.storage import read_text

Parameter = str | int | float
_TOKEN = re.compile(r"[0-9a-f]{1,32}-[0-9a-f]{4}")
_DEFAULT_HINT = (
    "These are the results of the exercise's default form. Your variant asks for something else: "
    "read the statement in your handout."
)
_FORMULA_HINT = "First compare each constant and operator with the statement in your handout."
_TEMPLATES = jinja2.Environment(
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_compiled = functools.cache(_TEMPLATES.from_string)
_TEMPLATES.filters |= {
    "numba": formulas.in_numba,
    "triton": formulas.in_triton,
    "cuda": formulas.in_cuda,
}


@dataclass(frozen=True)
class Variants:
    """All the variants of an exercise: one for each combination of `choices` and `constants`.

    `choices` change the structure of the task, and `verify` grades a reference for each of their
    values. A choice that is text may name constants in braces, as in `"max(x, {low})"`.

    `changes(variant)` returns the fields of the default `Exercise` that it replaces. `variant` has
    an attribute for each parameter. It may have two more keys. `expected_at` replaces the means
    by which sampled cases compare values. `budget_hints` replaces budgets' hints, by counter.
    """

    choices: Mapping[str, Sequence[Parameter]]
    constants: Mapping[str, Sequence[int | float]]
    changes: Callable[[Any], Mapping[str, Any]]
    title: str = ""

    def __post_init__(self) -> None:
        if shared := self.choices.keys() & self.constants.keys():
            raise ValueError(f"{min(shared)} is both a choice and a constant")
        for name, values in self.axes.items():
            if isinstance(values, str) or not 2 <= len(values) == len(set(values)):
                raise ValueError(f"{name} needs a list of 2 or more distinct values")
        if not self.axes:
            raise ValueError("there is neither a choice nor a constant")

    @property
    def axes(self) -> dict[str, Sequence[Parameter]]:
        """The values of each parameter, with the constants first."""
        return {**self.constants, **self.choices}

    @property
    def count(self) -> int:
        """The number of variants."""
        return math.prod(map(len, self.axes.values()))

    def positions(self, number: int) -> dict[str, int]:
        """Return the position of each parameter's value, for the variant with this number."""
        positions = {}
        for name, values in self.axes.items():
            number, positions[name] = divmod(number, len(values))
        return positions

    def number(self, positions: Mapping[str, int]) -> int:
        """Return the number of the variant whose values are at these positions."""
        number = 0
        for name, values in reversed(self.axes.items()):
            number = number * len(values) + positions[name]
        return number

    def token(self, number: int) -> str:
        """Return the token of the variant with this number, modulo the number of variants."""
        number %= self.count
        checksum = hashlib.sha256(repr((number, self._parameters(number))).encode()).hexdigest()
        return f"{number:x}-{checksum[:4]}"

    def number_of(self, token: str) -> int:
        """Return the number of the variant with this token, which must be one of these."""
        return int(token.partition("-")[0], 16)

    def has(self, token: str) -> bool:
        """Return whether the token names one of these variants."""
        return bool(_TOKEN.fullmatch(token)) and self.token(self.number_of(token)) == token

    def parameters(self, token: str) -> dict[str, Parameter]:
        """Return the parameters of the variant with this token, which must be one of these."""
        return self._parameters(self.number_of(token))

    def spec(self, default: Exercise, token: str) -> Exercise:
        """Return a variant's spec. It inherits none of the default's formulas, nor a benchmark."""
        changes = dict(self.changes(SimpleNamespace(**self.parameters(token))))
        expected_at = changes.pop("expected_at", None)
        sampled = [
            replace(case, rows=() if expected_at else case.rows, expected_at=expected_at)
            if case.rows or case.expected_at
            else case
            for case in default.sampled
        ]
        slips = [*changes.get("slips", ()), Slip(_if_defined(default.expected), _DEFAULT_HINT)]
        budgets = _with_hints(default.budgets, changes.pop("budget_hints", {}))
        fields: dict[str, Any] = {"sampled": sampled, "budgets": budgets, **changes}
        spec = replace(replace(default, **fields), slips=slips, benchmark=None)
        # An empty hint stays empty, since the grader then gives a general one.
        return replace(spec, if_wrong=spec.if_wrong and f"{_FORMULA_HINT} {spec.if_wrong}")

    def render(self, template: Path, token: str) -> str:
        """Fill in a Jinja template with a variant's parameters."""
        try:
            return _compiled(read_text(template)).render(self.parameters(token))
        except (jinja2.TemplateError, TypeError) as error:
            raise UsageError(f"{template} cannot be filled in: {error}") from None

    def _parameters(self, number: int) -> dict[str, Parameter]:
        axes, parameters = self.axes, dict[str, Parameter]()
        for name, position in self.positions(number).items():
            value = axes[name][position]
            # NumPy's numbers would print differently, and so change the checksum.
            value = value.item() if hasattr(value, "item") else value
            parameters[name] = value.format(**parameters) if isinstance(value, str) else value
        return parameters


def _with_hints(budgets: Sequence[Budget], hints: Mapping[str, str]) -> list[Budget]:
    """Return the same bounds, with new hints for the named counters."""
    if unknown := hints.keys() - {budget.counter for budget in budgets}:
        raise ValueError(f"budget_hints names {min(unknown)}, which has no budget")
    return [replace(budget, hint=hints.get(budget.counter, budget.hint)) for budget in budgets]


def _if_defined(formula: Formula) -> Formula:
    """Return a formula that gives no result where a variant's inputs do not suit this one."""

    def results(**inputs: Any) -> Any:
        try:
            return formula(**inputs)
        except Exception:
            return {}

    return results


def load_variants(path: Path) -> Variants:
    """Run the `spec.py` of a `variants` folder, and return what it declares."""
    return _load(path, read_text(path))


@functools.cache
def _load(path: Path, text: str) -> Variants:
    try:
        variants: Variants = runpy.run_path(str(path))["VARIANTS"]
        for name, values in variants.choices.items():  # a misspelled constant fails here
            for position in range(len(values)):
                variants.token(variants.number(dict.fromkeys(variants.axes, 0) | {name: position}))
    except Exception as error:
        raise UsageError(f"{path} must define VARIANTS ({type(error).__name__}: {error})") from None
    return variants
