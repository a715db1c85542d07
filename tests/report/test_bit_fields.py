"""The picture of a number's bits shows what each format really stores."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulearn import charts
from gpulearn.report.figures.bit_fields import in_each_format
from gpulearn.report.figures.canvas import Shape, TextLabel
from gpulearn.report.figures.picture import NARROW, WIDE


@given(st.floats(0.02, 400), st.sampled_from([1, -1]))
def test_the_bits_spell_the_nearest_number_of_each_format(size, sign):
    for row in in_each_format(sign * size):
        steps, bias = 2 ** len(row.mantissa), 2 ** (len(row.exponent) - 1) - 1
        power = 2.0 ** (int(row.exponent, 2) - bias)
        assert row.value == (-1) ** int(row.sign) * (1 + int(row.mantissa, 2) / steps) * power
        assert abs(row.value - sign * size) <= power / steps * 0.501


@pytest.mark.parametrize(("tie", "even"), [(2049, 2048), (2051, 2052), (-2053, -2052)])
def test_tf32_rounds_ties_to_even(tie, even):
    assert in_each_format(tie)[1].value == even


@pytest.mark.parametrize("width", [WIDE, NARROW])
def test_every_bit_is_drawn_in_order_and_on_the_page(width):
    items = charts.bit_fields(5.3).canvas(width).items
    boxes = [item for item in items if isinstance(item, Shape) and item.role == "bit"]
    digits = "".join(
        item.text for item in items if isinstance(item, TextLabel) and item.text in ("0", "1")
    )
    assert len(boxes) == len(digits) == 32 + 19 + 16 + 16 + 8 + 8
    assert int(digits[:32], 2) == 0x40A9999A
    assert all(0 < x < width for box in boxes for x, _ in box.points)


@pytest.mark.parametrize(
    ("number", "said"),
    [(1e5, "inf in FP16"), (1e-9, " 0 in FP16"), (1e300, "inf in TF32"), (math.nan, "nan in TF32")],
)
def test_a_number_out_of_range_is_shown_as_it_is_stored(number, said):
    assert said in charts.bit_fields(number).alt
