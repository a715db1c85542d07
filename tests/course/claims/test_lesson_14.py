"""Checks what lesson 14 says of the recorded runs."""

from gpulearn.target import TARGETS
from gpulearn.timing.record import recorded_exercises, recorded_lesson

DISTANCE_FLOPS = 3 * 64 * 8192**2


def uncached_ms(run, flops, intensity):
    """Return the least time on the run's GPU, if every sector came from device memory."""
    gpu = next(gpu for name, gpu in TARGETS.items() if name in run.card)
    return flops / intensity / gpu.bandwidth_gbs / 1e6


def test_tiles_speed_up_the_distances_by_far_less_than_the_sectors_suggest():
    times = recorded_lesson("matmul_distances").milliseconds
    assert 1 < times["naive"] / times["side 16"] < 2
    assert times["side 16"] < times["side 32"]
    assert all(0.8 < times[side] / times["naive"] < 1.25 for side in ("side 8", "side 32"))


def test_the_naive_distances_beat_their_bound_and_the_tiled_fall_short():
    run = recorded_lesson("matmul_distances")
    assert run.milliseconds["naive"] < uncached_ms(run, DISTANCE_FLOPS, 1)
    assert run.milliseconds["side 16"] > 1.5 * uncached_ms(run, DISTANCE_FLOPS, 5.33)
    assert run.milliseconds["side 32"] > 1.5 * uncached_ms(run, DISTANCE_FLOPS, 9.6)


def test_a_loop_over_a_range_is_slower():
    times = recorded_lesson("matmul_distances").milliseconds
    assert times["naive, with for"] > 2 * times["naive"]


def test_tiling_beats_the_naive_matmul_and_cublas_beats_both():
    naive, tiled = (
        recorded_exercises()[f"numba/matmul_{version}"] for version in ("naive", "tiled")
    )
    assert naive.card == tiled.card
    assert naive.reference_ms < uncached_ms(naive, naive.flops, 0.5)
    assert 1 < naive.reference_ms / tiled.reference_ms < 4
    assert tiled.reference_ms > 5 * tiled.library_ms
