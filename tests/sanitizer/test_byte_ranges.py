"""Byte ranges behave as the sets of bytes that they stand for."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpulearn.sanitizer.byte_ranges import Spans

masks = st.lists(st.booleans(), min_size=12, max_size=12).map(np.array)


@given(masks, masks)
def test_set_operations_match_those_on_masks(first, second):
    a, b = Spans.of_mask(first), Spans.of_mask(second)
    assert (a.mask(12) == first).all() and a.size == first.sum()
    assert a | b == Spans.of_mask(first | second)
    assert a & b == Spans.of_mask(first & second)
    assert a - b == Spans.of_mask(first & ~second)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-12, 12)), max_size=3))
def test_a_view_covers_the_bytes_that_numpy_writes(axes):
    shape, strides = [extent for extent, _ in axes], [2 * stride for _, stride in axes]
    mask = np.zeros(512, bool)
    np.ndarray((*shape, 2), bool, mask, 256, (*strides, 1))[...] = True
    assert Spans.of_view(256, shape, strides, 2) == Spans.of_mask(mask)
