"""Checks what lesson 3 says of the recorded runs."""

import pytest

from gpulearn.timing.record import recorded_exercises, recorded_lesson


def seconds(name):
    return {key: ms / 1000 for key, ms in recorded_lesson(name).milliseconds.items()}


def ceilings():
    times = seconds("roofline_ceilings")
    return 8 * 8192**2 / times["copy"], 2 * 4096**3 / times["matmul"]


def matmul(m, k, n):
    return 2 * m * k * n, 4 * (m * k + k * n + m * n)


def least_seconds(flops, moved):
    bandwidth, peak = ceilings()
    return max(moved / bandwidth, flops / peak)


COUNTS = {
    "add": (8192**2, 12 * 8192**2),
    "matrix × vector": matmul(8192, 8192, 1),
    "softmax": (5 * 8192**2, 8 * 8192**2),
    "thin matmul": matmul(8, 8192, 8192),
    "small matmul": matmul(256, 256, 256),
    "convolution": (2 * 2**22 * 128 * 9, 4 * (2**24 + 128 * 128 * 9 + 2**22)),
    "large matmul": matmul(4096, 4096, 4096),
}


def test_a_sine_takes_nearly_the_time_of_a_copy():
    times = seconds("roofline_three_jobs").values()
    assert max(times) < 1.1 * min(times)


def test_four_operations_are_memory_bound_and_three_are_under_a_tenth_of_the_ridge():
    bandwidth, peak = ceilings()
    shares = [flops / moved / (peak / bandwidth) for flops, moved in COUNTS.values()]
    assert sum(share < 1 for share in shares) == 4 and sum(share < 0.1 for share in shares) == 3


def test_the_operations_land_where_the_lesson_says():
    times, (_, peak) = seconds("roofline_operations"), ceilings()
    share_of_roof = {name: least_seconds(*COUNTS[name]) / times[name] for name in COUNTS}
    assert max(share_of_roof.values()) < 1.1
    assert share_of_roof["add"] > 0.95 and COUNTS["add"][0] / times["add"] < peak / 100
    assert share_of_roof["small matmul"] < 0.2 and least_seconds(*COUNTS["small matmul"]) < 1e-6
    assert share_of_roof["convolution"] > 0.6 and share_of_roof["large matmul"] > 0.9


def test_a_layers_time_is_flat_and_then_in_proportion_to_its_batch():
    times = {int(rows): time for rows, time in seconds("roofline_batches").items()}
    assert 1.05 * times[1] < times[2] and times[8] < 2 * times[1]
    assert times[1024] / times[128] == pytest.approx(8, rel=0.15)


def test_a_layer_is_furthest_from_its_bound_around_the_ridge_point():
    bandwidth, peak = ceilings()
    slack = {
        int(rows): time / least_seconds(*matmul(int(rows), 16384, 16384))
        for rows, time in seconds("roofline_batches").items()
    }
    assert min(slack.values()) > 0.9 and max(slack.values()) < 2
    assert 0.5 < max(slack, key=slack.get) / (2 * peak / bandwidth) < 2


def test_the_best_order_is_over_ten_times_as_fast():
    timing = recorded_exercises()["pytorch/reorder_matmuls"]
    assert timing.library_ms > 10 * timing.reference_ms
