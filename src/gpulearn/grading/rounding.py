"""Decides whether reduced precision could explain an answer's wrong numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpulearn.analysis.reduced_precision import precision_advice
from gpulearn.analysis.report import LaunchReport
from gpulearn.findings import Finding

LARGEST_ROUNDING_ERROR = 0.05  # relative, in the 2-norm. A wrong index or formula gives far more.


def rounding_advice(
    reports: Sequence[LaunchReport], results: Mapping[str, Any], expected: Mapping[str, np.ndarray]
) -> Finding | None:
    """Return `precision` advice if every result is nearly right, and a kernel rounds coarsely."""
    if not all(_is_near(results.get(name), values) for name, values in expected.items()):
        return None
    advice = (precision_advice(report.launch.kernel, report.by_line) for report in reports)
    return next(filter(None, advice), None)


def _is_near(received: Any, expected: np.ndarray) -> bool:
    match received:
        case [np.ndarray() as got, _] if got.shape == expected.shape and expected.dtype.kind != "U":
            error = np.linalg.norm(got.astype(np.float64) - expected)
            return bool(error <= LARGEST_ROUNDING_ERROR * np.linalg.norm(expected))
    return False
