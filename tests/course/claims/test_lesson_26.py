"""Checks what lesson 26 says of the recorded runs."""

from gpulearn.timing.record import recorded_exercises, recorded_lesson, recorded_measurement

STEPS, FRAME_MS = 12, 4096 * 2048 * 4 / 64e6


def test_a_pageable_film_multiplies_the_time_and_is_far_under_the_links_rate():
    times = recorded_lesson("streams_plain").milliseconds
    assert times["record_plainly"] > 2.5 * times["simulate"]
    assert (times["record_plainly"] - times["simulate"]) / STEPS > 2 * FRAME_MS


def test_pinned_copies_are_over_twice_as_fast():
    times = recorded_lesson("streams_link").milliseconds
    assert all(
        times[f"pageable {way}"] > 2 * times[f"pinned {way}"] for way in ("upload", "download")
    )


def test_both_mistakes_pass_a_small_test_and_each_fails_where_the_lesson_says():
    bad = recorded_measurement("streams_bad_frames").values
    assert not any(counts["8 × 16"] for counts in bad.values())
    assert bad["record_on_the_side"]["4096 × 2048"] > STEPS / 2
    assert bad["record_after_waiting"]["4096 × 2048"] == 0
    assert bad["record_after_waiting"]["65536 × 128"] > 0
    assert not any(bad["record_overlapped"].values())


def test_the_second_stream_hides_nearly_all_of_the_film():
    times = recorded_lesson("streams_pinned").milliseconds
    assert times["record_overlapped"] < 2 / 3 * times["record_plainly"]
    assert (
        times["record_overlapped"] < 1.2 * recorded_lesson("streams_plain").milliseconds["simulate"]
    )


def test_a_replay_is_over_three_times_as_fast_and_leaves_a_few_microseconds_a_kernel():
    times = recorded_lesson("streams_graph").milliseconds
    assert times["200 launches"] > 3 * times["one replay"]
    assert 1 < times["one replay"] * 1000 / 200 < 3


def test_the_exercises_solution_gains_from_its_overlap():
    run = recorded_exercises()["scale/overlap_copies"]
    assert run.library_ms > 1.5 * run.reference_ms
