"""Counts, lists, numbers and sizes read the same in every message."""

import pytest

from gpulearn.text import format_bytes, format_list, format_number, format_shape, plural


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (plural(1, "thread"), "1 thread"),
        (plural(0, "launch", "launches"), "0 launches"),
        (plural(1024, "thread"), "1,024 threads"),
        (format_shape((1,), "block"), "1 block"),
        (format_shape((1, 2048), "block"), "1 × 2,048 blocks"),
        (format_list("aab"), "a and b"),
        (format_list(range(8)), "0, 1, 2 and 5 more"),
        (format_number(0.012345), "0.0123"),
        (format_number(12345.6), "12,346"),
        (format_bytes(0), "0 bytes"),
        (format_bytes(1), "1 byte"),
        (format_bytes(5 << 28), "1.25 GiB"),
    ],
)
def test_formatting(text, expected):
    assert text == expected
