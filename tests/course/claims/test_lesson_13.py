"""Checks what lesson 13 says of the recorded runs."""

import pytest

from gpulearn.target import TARGETS
from gpulearn.timing.record import recorded_exercises, recorded_lesson, recorded_measurement


def test_the_tree_and_the_loop_gain_much_and_shuffles_little():
    atomic, tree, shuffles, loop = recorded_lesson("reduction_ladder").milliseconds.values()
    assert 3 < atomic / tree < 10
    assert 1 < tree / shuffles < 1.5
    assert shuffles > 3 * loop


def test_the_last_step_nears_the_bandwidth():
    run = recorded_lesson("reduction_ladder")
    gpu = next(gpu for name, gpu in TARGETS.items() if name in run.card)
    assert 2**30 / run.milliseconds["4. 64 readings each"] / 1e6 > 2 / 3 * gpu.bandwidth_gbs


def test_more_addresses_or_private_copies_relieve_contention():
    times = recorded_lesson("reduction_queues").milliseconds
    assert times["global, 1"] > 20 * times["global, 65,536"]
    assert times["global, 16"] > 20 * times["private, 16"]


def test_the_library_is_far_ahead_of_the_plain_tree():
    run = recorded_exercises()["numba/block_sum"]
    assert run.reference_ms > 3 * run.library_ms


def test_float_sums_vary_in_their_last_digits():
    totals = recorded_measurement("reduction_sums").values
    assert len({f"{total:.3f}" for total in totals}) > 1
    assert min(totals) == pytest.approx(max(totals), rel=1e-3)
