"""Checks what lesson 20 says of the recorded runs."""

import itertools

import pytest

from gpulearn.timing.record import recorded_exercises, recorded_lesson

LENGTHS = [16384, 32768, 65536, 131072]


def step(number):
    return next(iter(recorded_lesson(f"attention_rung_{number}").milliseconds.values()))


def window(version, length):
    return recorded_lesson("attention_windows").milliseconds[f"{version}, {length}"]


def test_three_steps_run_at_well_under_half_the_speed_of_a_matmul_of_as_many_flops():
    assert step(0) > 2.4 * recorded_lesson("scores_rung_6").milliseconds["6. autotuned"]


def test_each_step_gains_what_the_lesson_says():
    assert step(0) / step(1) > 1.1
    assert step(1) / step(2) > 1.2
    assert 1.02 < step(2) / step(3) < 1.2
    assert 1 < step(3) / step(4) < 1.4


def test_the_last_step_lies_between_the_two_backends():
    times = recorded_lesson("attention_backends").milliseconds
    assert times["ours"] == pytest.approx(step(4), rel=0.15)
    assert step(0) > 2 * times["ours"]
    assert times["PyTorch, flash"] > 1.2 * times["ours"]
    assert times["PyTorch, cuDNN"] < times["ours"]


def test_a_mask_alone_is_no_faster():
    assert window("mask alone", 32768) > 0.95 * step(3)


@pytest.mark.parametrize(("version", "growth"), [("mask alone", 4), ("mask, and skip", 2)])
def test_what_twice_the_length_does_to_the_time(version, growth):
    for short, long in itertools.pairwise(LENGTHS):
        assert window(version, long) / window(version, short) == pytest.approx(growth, rel=0.25)


def test_skipping_is_over_thirty_times_as_fast_on_the_longest_text():
    assert window("mask alone", LENGTHS[-1]) > 30 * window("mask, and skip", LENGTHS[-1])


@pytest.mark.parametrize("name", ["attention", "causal_attention"])
def test_the_solutions_keep_up_with_the_flash_backend(name):
    run = recorded_exercises()[f"triton/{name}"]
    assert run.reference_ms < run.library_ms
