"""Checks what lesson 25 says of the recorded runs."""

import re

import pytest

from gpulearn.profiler.occupancy import occupancy
from gpulearn.target import TARGETS
from gpulearn.timing.record import recorded_exercises, recorded_lesson, recorded_measurement

FLOPS = 2 * 4096**3
SECTORS_ASKED_FOR = 32 * 32 * 256 * 4096 * 2 // 32


def step(number):
    return next(iter(recorded_lesson(f"layer_rung_{number}").milliseconds.values()))


def stages(count):
    return recorded_lesson("layer_stages").milliseconds[f"{count} stages"]


def mma_alone():
    return recorded_lesson("layer_limit").milliseconds["mma alone"] / 8


def rate_of(exercise):
    run = recorded_exercises()[exercise]
    return run.flops / run.reference_ms


def test_triton_is_over_ten_times_as_fast_as_the_cuda_cores():
    assert rate_of("triton/matmul") > 10 * rate_of("cuda/sgemm_pipelined")


def test_one_fragment_for_each_warp_is_far_slower_than_the_cuda_cores():
    assert FLOPS / step(1) < rate_of("cuda/sgemm_pipelined") / 1.5


def test_each_step_gains_what_the_lesson_says():
    assert step(1) / step(2) > 3
    assert 0.8 < step(2) / step(3) < 1.25
    assert step(3) / step(4) < 1.02
    assert step(4) / step(5) > 2
    assert 1.05 < step(5) / step(6) < 1.5
    assert step(6) / step(7) > 1.05


def test_copies_into_padded_rows_read_over_a_third_more_from_l2():
    found = re.findall(r"op_read\.sum +sector +([\d,]+)", recorded_measurement("layer_l2").values)
    padded, swizzled = (int(count.replace(",", "")) for count in found)
    assert swizzled == pytest.approx(SECTORS_ASKED_FOR, rel=0.1)
    assert padded > 4 / 3 * max(swizzled, SECTORS_ASKED_FOR)


def test_more_stages_mean_fewer_blocks_and_no_gain():
    blocks = [occupancy(TARGETS["H100"], 128, 168, n * 32768).blocks_per_sm for n in (2, 3, 4)]
    assert blocks == [3, 2, 1]
    assert stages(2) < 1.02 * stages(3) and stages(4) > 1.05 * stages(3)


def test_mma_alone_is_short_of_the_datasheet_and_of_cublas():
    assert FLOPS / mma_alone() / 1e9 < 0.7 * 989
    assert recorded_lesson("layer_limit").milliseconds["cuBLAS"] < mma_alone()


def test_the_steps_gain_tenfold_and_pass_half_of_the_limit():
    best = min(map(stages, (2, 3, 4)))
    assert step(1) > 10 * best and mma_alone() < best < 2 * mma_alone()


def test_the_solution_passes_two_thirds_of_the_limit_and_55_percent_of_cublas():
    run = recorded_exercises()["cuda/hgemm"]
    assert mma_alone() / run.reference_ms > 2 / 3
    assert run.library_ms / run.reference_ms > 0.55
