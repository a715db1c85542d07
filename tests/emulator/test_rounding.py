"""Fused multiply-adds round once. Exact fractions are the judge."""

from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpulearn.emulator.instructions.floats import fused_multiply_add
from gpulearn.emulator.instructions.rounding import narrow

DOUBLES = st.floats(-1e150, 1e150)
SINGLES = st.floats(-(2.0**60), 2.0**60, width=32)


def fma(dtype, *values):
    with np.errstate(all="ignore"):
        result = fused_multiply_add(None, *(np.array([value], dtype) for value in values))
        return narrow(result, f"f{np.dtype(dtype).itemsize * 8}")[0]


@given(DOUBLES, DOUBLES, DOUBLES, st.booleans())
def test_in_float64(a, b, c, cancel):
    c = -a * b if cancel else c
    assert fma(np.float64, a, b, c) == float(Fraction(a) * Fraction(b) + Fraction(c))


@given(SINGLES, SINGLES, SINGLES)
def test_in_float32_no_neighbour_is_nearer(a, b, c):
    exact, result = Fraction(a) * Fraction(b) + Fraction(c), fma(np.float32, a, b, c)
    for neighbour in np.nextafter(result, np.float32([-np.inf, np.inf])):
        assert abs(Fraction(float(result)) - exact) <= abs(Fraction(float(neighbour)) - exact)


def test_a_sum_that_float64_would_round_to_a_tie():
    # The product lies exactly between two float32 numbers, and the addend is too small for float64.
    a = 1 + 2.0**-12
    assert fma(np.float32, a, a, 2.0**-80) == 1 + 2.0**-11 + 2.0**-23
    assert fma(np.float32, a, a, 0) == 1 + 2.0**-11
