"""Checks what lesson 17 says of the recorded runs."""

import pytest

from gpulearn.timing.record import recorded_exercises, recorded_lesson


def test_tiles_of_one_row_are_slow_either_way():
    times = recorded_lesson("backward_tiles").milliseconds
    assert times["partial sums, 1"] > 1.4 * times["partial sums, 32"]
    assert times["atomics, 1"] > 2 * times["atomics, 32"]
    assert times["atomics, 1"] > times["partial sums, 1"]


def test_with_tall_tiles_the_way_to_finish_matters_little():
    times = recorded_lesson("backward_tiles").milliseconds
    assert times["partial sums, 32"] == pytest.approx(times["atomics, 32"], rel=0.15)


def test_each_pass_gains_about_what_its_bytes_say():
    times = recorded_lesson("backward_step").milliseconds
    assert times["plain, forward"] > 2.5 * times["fused, forward"]
    assert times["plain, backward"] > 4 * times["fused, backward"]
    forward, backward = (
        times[f"plain, {way}"] - times[f"fused, {way}"] for way in ("forward", "backward")
    )
    assert backward > forward


def test_the_layer_norm_takes_about_as_long_as_a_copy():
    assert recorded_exercises()["triton/layer_norm"].share_of_copy > 0.85


def test_the_loss_that_saves_memory_saves_time():
    loss = recorded_exercises()["triton/cross_entropy"]
    assert loss.library_ms > 1.5 * loss.reference_ms
