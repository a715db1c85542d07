"""Checks what lesson 0 says of the recorded runs."""

from gpulearn.timing.record import recorded_lesson


def test_the_kernel_is_more_than_twenty_times_as_fast_as_numpy():
    times = recorded_lesson("ten_minutes_mirror").milliseconds
    assert times["NumPy, on the CPU"] > 20 * times["400,000 blocks of 250 threads"]
