"""Checks what lesson 5 says of the recorded runs."""

import pytest

from gpulearn.timing.record import recorded_measurement

WEIGHTS = 384  # MiB


def counted(batch):
    return 4 * WEIGHTS + 4 * batch * 2048 * 24 / 2**20


@pytest.mark.parametrize("batch", [2048, 4096, 6144, 8192, 12288])
def test_the_four_parts_come_within_a_tenth_of_the_peak(batch):
    peak = recorded_measurement("oom_peaks").values[str(batch)]
    assert peak == pytest.approx(counted(batch), rel=0.1)


@pytest.mark.parametrize("batch", [64, 1024, 2048])
def test_the_peak_stops_falling_at_five_times_the_weights(batch):
    peak = recorded_measurement("oom_peaks").values[str(batch)]
    assert peak == pytest.approx(5 * WEIGHTS, rel=0.02)


def test_emptying_the_cache_costs_time_and_saves_no_memory():
    steps = recorded_measurement("oom_empty_cache").values
    assert steps["empty_cache"]["MiB"] == pytest.approx(steps["as it is"]["MiB"], abs=1)
    assert steps["empty_cache"]["ms"] > 1.2 * steps["as it is"]["ms"]
