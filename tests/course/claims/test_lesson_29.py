"""Checks what lesson 29 says of the recorded runs."""

import math

import numpy as np
import pytest

from gpulearn.timing.record import recorded_exercises, recorded_lesson, recorded_measurement

CACHE_BYTES, STEP_BYTES = 12 * 65536 * 64 * 4, 2 * 124e6 + 160 * 36 * 1024


def bound():
    copy_ms = recorded_lesson("gpt2_one_head_each").milliseconds["copy"]
    return CACHE_BYTES / copy_ms * 1000 / STEP_BYTES


def test_a_program_for_each_head_leaves_the_gpu_idle_and_parts_fill_it():
    times = recorded_lesson("gpt2_one_head_each").milliseconds
    assert times["copy"] / times["one_head_each"] < 12 / 132
    assert recorded_exercises()["scale/decode_attention"].share_of_copy > 0.75


def test_only_a_graph_makes_the_kernels_count():
    rates = recorded_measurement("gpt2_speed").values
    assert rates["transformers"] < 500 and bound() > 10_000
    assert rates["your kernels"] < 2 * rates["transformers"]
    assert rates["your kernels, in a graph"] > 5 * rates["transformers"]
    assert rates["your kernels, in a graph"] > rates["transformers, compiled"]
    assert 3 < bound() / rates["your kernels, in a graph"] < 10


def test_the_step_is_nearly_two_hundred_kernels_and_gemv_is_under_half_of_it():
    rows = recorded_measurement("gpt2_kernels").values
    assert 170 < sum(row["launches"] for row in rows.values()) < 200
    total = sum(row["microseconds"] for row in rows.values())
    assert rows["gemv_kernel"]["microseconds"] < total / 2
    norm = rows["layer_norm_kernel"]
    assert norm["microseconds"] / norm["launches"] > 1


def test_the_two_gelus_differ_by_up_to_what_the_lesson_says():
    z = np.linspace(-6, 6, 1201)
    exact = z / 2 * (1 + np.vectorize(math.erf)(z / math.sqrt(2)))
    quick = z / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)))
    assert np.abs(exact - quick).max() == pytest.approx(0.0005, rel=0.1)
