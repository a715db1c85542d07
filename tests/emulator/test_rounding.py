"""Fused multiply-adds round once, and directed rounding goes the right way. Fractions judge."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulearn.emulator.isa import rounding
from gpulearn.emulator.isa.floating_point import fused_multiply_add
from gpulearn.emulator.isa.rounding import flush, narrow, round_fraction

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
def test_in_float32_no_neighbor_is_nearer(a, b, c):
    exact, result = Fraction(a) * Fraction(b) + Fraction(c), fma(np.float32, a, b, c)
    for neighbour in np.nextafter(result, np.float32([-np.inf, np.inf])):
        assert abs(Fraction(float(result)) - exact) <= abs(Fraction(float(neighbour)) - exact)


def test_a_sum_that_float64_would_round_to_a_tie():
    # The product lies exactly between two float32 numbers, and the addend is too small for float64.
    a = 1 + 2.0**-12
    assert fma(np.float32, a, a, 2.0**-80) == 1 + 2.0**-11 + 2.0**-23
    assert fma(np.float32, a, a, 0) == 1 + 2.0**-11


def test_a_subnormal_sum_that_float64_would_round_to_a_tie():
    # The product is 2**-150 * (1 - 2**-46): just under half of the addend's last place.
    a, b = 2.0**-75 * (1 + 2.0**-23), 2.0**-75 * (1 - 2.0**-23)
    odd = 2.0**-130 + 2.0**-149
    assert fma(np.float32, a, b, odd) == odd


def test_only_subnormal_numbers_are_flushed():
    largest = 2.0**-126 - 2.0**-149
    for value, flushed in [(largest, 0.0), (-(2.0**-149), -0.0), (2.0**-126, 2.0**-126)]:
        result = flush(np.float32([1, -0.0, value]), "f32")
        assert result.tobytes() == np.float32([1, -0.0, flushed]).tobytes()


@pytest.mark.parametrize("mode", ["rz", "rm", "rp"])
def test_directed_rounding_over_the_whole_range_of_float64(mode):
    bits = np.random.default_rng(0).integers(1, 0x7FF << 52, (2, 2000))
    bits[:, :200] >>= 10  # subnormal, or nearly
    bits[:, 200:400] = (0x7FF << 52) - 1 - (bits[:, 200:400] >> 10)  # about to overflow
    a, b = bits.view(np.float64) * np.resize([1, 1, -1], bits.shape)
    pairs = [(Fraction(x), Fraction(y)) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    operations = {"add": operator.add, "multiply": operator.mul, "divide": operator.truediv}
    with np.errstate(all="ignore"):
        for name, exact in operations.items():
            wanted = [round_fraction(exact(*pair), mode) for pair in pairs]
            assert getattr(rounding, name)(a, b, mode).tolist() == wanted
        roots = rounding.square_root(np.abs(a), mode)
    beyond = np.nextafter(roots, 0 if mode == "rp" else np.inf)
    for (x, _), root, other in zip(pairs, roots.tolist(), beyond.tolist(), strict=True):
        low, high = sorted([Fraction(root) ** 2, Fraction(other) ** 2])
        assert low <= abs(x) <= high and abs(x) != Fraction(other) ** 2
