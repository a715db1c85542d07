"""Checks what lesson 24 says of the recorded runs."""

import pytest

from gpulearn.timing.record import recorded_exercises, recorded_lesson

PEAK = 67  # TFLOP/s in float32, on the datasheets of the H100 and the H200


def step(number):
    """Return a step's TFLOP/s. The first step is timed on an eighth of the rows."""
    (ms,) = recorded_lesson(f"sgemm_rung_{number}").milliseconds.values()
    return 2 * (512 if number == 1 else 4096) * 4096**2 / ms / 1e9


def at_size(name, size):
    return 2 * size**3 / recorded_lesson("sgemm_sizes").milliseconds[f"{name}, {size}"] / 1e9


def test_all_steps_were_recorded_on_one_gpu():
    names = ["sgemm_sizes", *(f"sgemm_rung_{number}" for number in range(1, 8))]
    assert len({recorded_lesson(name).card for name in names}) == 1


@pytest.mark.parametrize(
    ("number", "least", "most"),
    [(2, 5, 100), (3, 1, 2), (4, 3, 5), (5, 1.25, 2), (6, 1.02, 1.2), (7, 1.05, 1.3)],
)
def test_each_step_gains_on_the_one_before(number, least, most):
    assert least < step(number) / step(number - 1) < most


def test_the_steps_stand_where_the_lesson_says_against_the_peak():
    assert step(1) < PEAK / 100
    assert step(3) == pytest.approx(PEAK / 8, rel=0.15)
    assert step(4) < PEAK / 2 < step(5)
    assert at_size("cuBLAS", 4096) == pytest.approx(PEAK * 3 / 4, rel=0.1)


def test_the_last_two_steps_near_cublas():
    assert step(6) > 0.8 * at_size("cuBLAS", 4096)
    assert step(7) > 50 * step(1)
    assert at_size("rung 7", 4096) == pytest.approx(at_size("cuBLAS", 4096), rel=0.05)


def test_odd_and_small_sizes_suit_our_kernel_less():
    for name in ("rung 7", "cuBLAS"):
        assert 0.8 < at_size(name, 4095) / at_size(name, 4096) < 0.99
    assert at_size("cuBLAS", 1024) > 1.3 * at_size("rung 7", 1024)


def test_the_last_exercise_keeps_up_with_cublas():
    run = recorded_exercises()["cuda/sgemm_pipelined"]
    assert run.library_ms / run.reference_ms > 0.9
