"""Checks what lesson 19 says of the recorded runs."""

from gpulearn.timing.record import recorded_exercises, recorded_lesson


def first(name):
    return recorded_lesson("decoding_eight_bits").milliseconds[name]


def step(number):
    return next(iter(recorded_lesson(f"decoding_rung_{number}").milliseconds.values()))


def test_cublas_takes_about_as_long_as_a_copy():
    assert 0.85 < first("float16, cuBLAS") / first("a copy that moves 1 GiB") < 1.15


def test_eight_bits_only_gain_when_fused():
    assert first("int8, PyTorch") > 1.3 * 2.5 * first("float16, cuBLAS")
    assert first("float16, cuBLAS") > 1.4 * first("int8, fused")


def test_the_first_step_is_slower_than_cublas():
    assert step(1) > first("float16, cuBLAS")


def test_each_step_gains_what_the_lesson_says():
    assert step(2) < step(1) / 2
    assert first("float16, cuBLAS") / step(2) < 2.5
    assert step(3) < step(2) / 1.1
    assert 0.8 < step(4) / step(3) < 1
    assert step(5) < step(4) / 1.1


def test_the_last_step_beats_cublas_and_the_first_step():
    assert 2.5 < first("float16, cuBLAS") / step(5) < 3.9
    assert step(1) > 4 * step(5)


def test_the_solutions_reach_their_speeds():
    plain, packed = (recorded_exercises()[f"triton/{name}"] for name in ("gemv", "gemv_int4"))
    assert plain.share_of_copy > 0.85
    assert packed.library_ms > 2.5 * packed.reference_ms


def test_a_zero_point_for_each_group_costs_next_to_nothing():
    assert recorded_exercises()["triton/gemv_int4"].reference_ms < 1.15 * step(5)
