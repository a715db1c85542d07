"""Checks what lesson 22 says of the recorded runs."""

import pytest

from gpulearn.timing.record import recorded_exercises, recorded_lesson


def only(name):
    (milliseconds,) = recorded_lesson(name).milliseconds.values()
    return milliseconds


def step(number):
    return only(f"alarms_rung_{number}")


def test_cheaper_communication_gains_less_and_less():
    assert step(1) > 2 * step(2)
    assert step(2) > 1.15 * step(3)
    assert 1 < step(3) / step(4) < 1.2
    assert 1 < step(4) / step(5) < 1.2


def test_starting_the_blocks_is_most_of_the_fifth_step():
    assert 2 / 3 < only("alarms_empty") / step(5) < 1
    assert step(5) > 1.5 * only("alarms_copy")


def test_more_for_each_thread_gains_more_than_the_three_steps_before():
    assert step(5) / step(6) > step(2) / step(5)


def test_the_last_two_steps_are_both_at_about_the_copy_rate():
    assert only("alarms_copy") > 0.9 * max(step(6), step(7))
    assert step(7) == pytest.approx(step(6), rel=0.05)


def test_ballots_list_the_alarms_sooner_than_pytorch():
    scan_alone, nonzero, ours = recorded_lesson("alarms_list").milliseconds.values()
    assert ours < min(scan_alone, nonzero)


def test_the_scan_is_within_a_fifth_of_the_library():
    run = recorded_exercises()["cuda/scan"]
    assert run.library_ms > 0.8 * run.reference_ms
