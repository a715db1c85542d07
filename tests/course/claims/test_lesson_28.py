"""Checks what lesson 28 says of the recorded runs."""

import pytest

from gpulearn.timing.record import recorded_lesson


@pytest.mark.parametrize("width", [4, 8, 16, 24])
def test_the_time_of_an_upload_follows_its_bytes(width):
    times = recorded_lesson("packed_uploads").milliseconds
    assert times[f"{width} bits"] / times["not packed"] == pytest.approx(width / 32, abs=0.1)


def test_packing_that_saves_nothing_loses_under_a_tenth():
    times = recorded_lesson("packed_uploads").milliseconds
    assert 1 < times["32 bits"] / times["not packed"] < 1.1


def test_the_gpu_outruns_the_link_and_numpy_does_not():
    times = recorded_lesson("packed_steps").milliseconds
    assert times["only the deltas, in NumPy"] > times["upload"]
    assert times["upload"] > 3 * times["encode, on the GPU"]
    assert times["upload"] > 10 * times["decode, on the GPU"]
    assert 1 / (1 - times["decode, on the GPU"] / times["upload"]) < 1.1


def test_on_the_device_only_a_fused_decoder_pays_and_by_far_less_than_the_ratio():
    times = recorded_lesson("packed_on_device").milliseconds
    assert times["unpack, then ask"] > 2 * times["not packed"]
    assert 1 < times["not packed"] / times["fused"] < 2.5
