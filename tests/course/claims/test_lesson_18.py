"""Checks what lesson 18 says of the recorded runs."""

from gpulearn.target import TARGETS
from gpulearn.timing.record import recorded_exercises, recorded_lesson

FLOPS = 2 * 2048 * 65536 * 2048
PHOTO_BYTES = 2048 * 65536 * 2


def step(number):
    return next(iter(recorded_lesson(f"scores_rung_{number}").milliseconds.values()))


def test_output_tiles_in_registers_reach_half_the_roof_of_the_cuda_cores():
    tiled = recorded_exercises()["numba/matmul_tiled"]
    assert FLOPS / step(1) / 1e9 > 67 / 2
    assert FLOPS / step(1) > 3 * tiled.flops / tiled.reference_ms


def test_cublas_is_over_ten_times_as_fast_in_float16():
    runs = recorded_exercises()
    assert runs["numba/matmul_tiled"].library_ms > 10 * runs["triton/matmul"].library_ms


def test_each_step_gains_what_the_lesson_says():
    assert 2 < step(1) / step(2) < 6.5
    assert 1.05 < step(2) / step(3) < 2
    assert step(3) / step(4) > 1.2
    assert step(4) / step(5) > 1.2


def test_fetching_the_photos_explains_most_of_step_4():
    recorded = recorded_lesson("scores_rung_4").card
    gpu = next(gpu for name, gpu in TARGETS.items() if name in recorded)
    assert 0.6 < 16 * PHOTO_BYTES / gpu.bandwidth_gbs / 1e6 / step(4) < 1


def test_the_best_tile_for_one_problem_is_the_worst_for_the_other():
    times = recorded_lesson("scores_configs").milliseconds
    large, small = (
        sorted(
            ["64 × 64", "128 × 128", "128 × 256"], key=lambda tile: times[f"{shape} scores, {tile}"]
        )
        for shape in ("2,048 × 65,536", "1,024 × 512")
    )
    assert small[0] == large[-1] == "64 × 64"


def test_the_last_step_is_near_cublas():
    times = recorded_lesson("scores_rung_6").milliseconds
    assert times["6. autotuned"] < 1.15 * times["cuBLAS"]
    assert step(1) > 10 * times["6. autotuned"]


def test_an_epilogue_avoids_most_of_the_cost_of_three_more_kernels():
    times = recorded_lesson("scores_epilogue").milliseconds
    extra = times["distances, PyTorch"] - times["scores, cuBLAS"]
    assert extra > times["scores, cuBLAS"] / 2
    assert times["distances, epilogue"] - times["scores, cuBLAS"] < extra / 2


def test_the_solutions_keep_up_with_the_library():
    plain, fused = (recorded_exercises()[f"triton/{name}"] for name in ("matmul", "matmul_fused"))
    assert plain.library_ms / plain.reference_ms > 0.95
    assert fused.reference_ms < fused.library_ms
