"""Evaluates a variant's formulas with NumPy, and translates them for each kernel language.

A formula is a Python expression such as `max(2.5 * x, abs(x))`. The statement shows the same text
that gives the expected values, so the two cannot disagree. Formulas come from an exercise's
author, never from a student.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_CALL = re.compile(r"\b(?:abs|min|max|sqrt|exp|sigmoid)(?=\()")
_DECIMAL = re.compile(r"\b\d+\.\d+\b")


def steps(first: float, step: float, count: int) -> list[float]:
    """Return evenly spaced values for a constant, rounded so that they print as short decimals."""
    return [round(first + step * index, 9) for index in range(count)]


# Increasing functions of x with one kink. Every constant matters on standard normal values.
PIECEWISE_LINEAR = (
    "{p} * x + {q} * abs(x - {r}) - {s}",
    "max({p} * x - {r}, {q} * x + {s})",
    "min({p} * x + {r}, {q} * x - {s})",
)
PIECEWISE_CONSTANTS = {
    "p": steps(2.5, 0.05, 40),
    "q": steps(0.5, 0.05, 20),
    "r": steps(0.05, 0.05, 20),
    "s": steps(0.05, 0.05, 20),
}


_NUMPY = {
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
}


def evaluate(formula: str, **arrays: Any) -> Any:
    """Return the formula's value for each element of the named arrays."""
    return eval(formula, {"__builtins__": {}, **_NUMPY}, arrays)


def _with_calls(formula: str, names: Mapping[str, str], prefix: str = "") -> str:
    return _CALL.sub(lambda call: names.get(call[0], prefix + call[0]), formula)


def in_numba(formula: str) -> str:
    """Return the formula as Numba code, whose decimal constants are `float32`."""
    builtins = {name: name for name in ("abs", "min", "max")}
    return _with_calls(_DECIMAL.sub(r"float32(\g<0>)", formula), builtins, "math.")


def in_triton(formula: str) -> str:
    """Return the formula as Triton code."""
    return _with_calls(formula, {"min": "tl.minimum", "max": "tl.maximum"}, "tl.")


def in_cuda(formula: str) -> str:
    """Return the formula as CUDA C++ code, whose decimal constants are `float`."""
    return _DECIMAL.sub(r"\g<0>f", formula)
