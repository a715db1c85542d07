"""Checks what lesson 9 says of the recorded runs and the datasheets."""

import pytest

from gpulearn.target import TARGETS
from gpulearn.timing.record import recorded_exercises, recorded_lesson


def mixed_over_sorted(name):
    times = recorded_lesson(name).milliseconds
    return times["mixed"] / times["sorted"]


def test_a_heavy_branch_takes_about_twice_as_long_on_mixed_signs():
    assert mixed_over_sorted("warps_heavy_branch") == pytest.approx(2, rel=0.15)


def test_a_light_branch_does_not_mind_the_order():
    assert mixed_over_sorted("warps_light_branch") == pytest.approx(1, rel=0.09)


def test_uneven_loops_take_over_one_and_a_half_times_as_long():
    assert mixed_over_sorted("warps_uneven_loops") > 1.5


def test_float64_nearly_doubles_the_time_and_converting_in_the_loop_is_far_worse():
    timing = recorded_lesson("warps_types")
    times = timing.milliseconds
    assert "H100" in timing.card or "H200" in timing.card  # the prose says that its float64 is fast
    assert 1.6 < times["cool_plain"] / times["cool_narrow"] < 2.05
    assert times["cool_wrapped"] > 5 * times["cool_plain"]


def test_regrouping_the_boats_is_worth_the_uncoalesced_accesses():
    timing = recorded_exercises()["numba/remove_divergence"]
    assert timing.library_ms > 3 * timing.reference_ms


def test_the_mix_gains_little_from_float32():
    timing = recorded_exercises()["numba/stay_in_float32"]
    assert 1 < timing.library_ms / timing.reference_ms < 1.5


@pytest.mark.parametrize(
    ("gpu", "fp32", "fp64"),
    [("H100", 67, 34), ("A100", 19.5, 9.7), ("T4", 8.1, 0.25), ("RTX4090", 82.6, 1.3)],
)
def test_the_table_of_rates_is_the_datasheets(gpu, fp32, fp64):
    rates = TARGETS[gpu].tflops
    assert (rates["flops_f32"], rates["flops_f64"]) == (fp32, fp64)
