"""The emulator gives what a card gave: bit for bit, but for NaN payloads and `.approx`."""

import numpy as np
import pytest
from support import card_cases
from support.card_cases import FLOATS, INSTRUCTIONS, NAMES
from support.kernels import emulate

from gpulearn.ptx.syntax import TYPE_BYTES


@pytest.fixture(scope="module")
def recorded():
    return np.load(card_cases.RECORD)


def assert_agrees(name, card):
    case = card_cases.build(name)
    assert emulate(case.kernel, 1, case.threads, *case.arrays).findings == []
    type_ = INSTRUCTIONS[name][0] if name in INSTRUCTIONS else None
    if type_ not in FLOATS:
        return np.testing.assert_array_equal(case.result, card)
    ours, theirs = (
        it.astype(f"u{TYPE_BYTES[type_]}").view(FLOATS[type_]) for it in (case.result, card)
    )
    with np.errstate(invalid="ignore"):
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    if ".approx" in name or ".full" in name:
        tolerance = 2**-10 if name.startswith("tanh") else 2**-21  # as the PTX manual bounds them
        return np.testing.assert_allclose(
            ours, theirs, tolerance, 2**-22 if "lg2" in name else 1e-44
        )
    np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(
        np.signbit(ours) & (ours == 0), np.signbit(theirs) & (theirs == 0)
    )


@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_the_recorded_card(name, recorded):
    assert_agrees(name, recorded[name])


@pytest.mark.gpu
def test_agrees_with_this_card():
    for name in NAMES:
        assert_agrees(name, card_cases.on_card(name))
