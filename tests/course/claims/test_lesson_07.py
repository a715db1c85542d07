"""Checks what lesson 7 says of the recorded runs."""

from gpulearn.timing.record import recorded_lesson


def test_the_kernel_is_more_than_fifty_times_as_fast_as_numpy():
    times = recorded_lesson("brighten").milliseconds
    assert times["NumPy, on the CPU"] > 50 * times["kernel"]


def test_either_copy_takes_over_twenty_times_as_long_as_the_kernel():
    times = recorded_lesson("brighten").milliseconds
    assert min(times["copy in"], times["copy back"]) > 20 * times["kernel"]
