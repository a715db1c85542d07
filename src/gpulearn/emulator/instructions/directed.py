"""Float64 arithmetic rounded up, down or toward zero, which NumPy cannot be asked for.

Each takes the nearest result, finds exactly on which side of it the true one lies, and steps if
need be. Errors are found between mantissas, where nothing can overflow or underflow.
"""

from __future__ import annotations

import numpy as np

from gpulearn.emulator.instructions.rounding import fused_double
from gpulearn.emulator.lanes import Lanes


def _step(nearest: Lanes, error: Lanes, mode: str) -> Lanes:
    """`error` has the sign of the true result less `nearest`. It is NaN where that is exact."""
    if mode == "rz":
        toward, passed = 0.0, error * np.sign(nearest) < 0
    else:
        toward, passed = (np.inf, error > 0) if mode == "rp" else (-np.inf, error < 0)
    return np.where(passed, np.nextafter(nearest, toward), nearest)


def add(a: Lanes, b: Lanes, mode: str) -> Lanes:
    total = -(-a - b) if mode == "rm" else a + b  # which gives an exact zero its sign
    error = np.where(np.abs(a) >= np.abs(b), b - (total - a), a - (total - b))
    return _step(total, error, mode)


def multiply(a: Lanes, b: Lanes, mode: str) -> Lanes:
    product, (x, x_power), (y, y_power) = a * b, np.frexp(a), np.frexp(b)
    return _step(product, fused_double(x, y, -np.ldexp(product, -x_power - y_power)), mode)


def divide(a: Lanes, b: Lanes, mode: str) -> Lanes:
    quotient, (x, x_power), (y, y_power) = a / b, np.frexp(a), np.frexp(b)
    return _step(quotient, fused_double(-np.ldexp(quotient, y_power - x_power), y, x) / y, mode)


def square_root(a: Lanes, mode: str) -> Lanes:
    root = np.sqrt(a)
    x, power = np.frexp(root)
    return _step(root, fused_double(-x, x, np.ldexp(a, -2 * power)), mode)
