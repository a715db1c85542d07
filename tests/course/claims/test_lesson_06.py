"""Checks what lesson 6 says of the recorded runs."""

import pytest

from gpulearn.timing.record import recorded_exercises, recorded_measurement

GRADIENTS = 216  # MiB


def costs(name, unit):
    return {step: cost[unit] for step, cost in recorded_measurement(name).values.items()}


def relative(name, unit):
    """Return each step's cost, as a multiple of the first's."""
    found = costs(name, unit)
    return {step: cost / next(iter(found.values())) for step, cost in found.items()}


def test_the_first_cut_into_micro_batches_is_a_bargain_and_the_last_is_not():
    memory, time = relative("fit_accumulation", "MiB"), relative("fit_accumulation", "ms")
    assert memory["2048 rows"] == pytest.approx(1 / 3, rel=0.1) and time["2048 rows"] < 1.4
    assert memory["128 rows"] > memory["512 rows"] / 2 and time["128 rows"] > 1.5
    assert min(costs("fit_accumulation", "MiB").values()) > GRADIENTS


def test_autocast_nearly_halves_the_peak_and_is_three_times_as_fast():
    assert 0.5 < relative("fit_autocast", "MiB")["autocast to bfloat16"] < 0.6
    assert relative("fit_autocast", "ms")["autocast to bfloat16"] < 1 / 3


def test_checkpoints_cost_less_than_half_a_step_and_only_several_save_memory():
    memory, time = relative("fit_checkpoints", "MiB"), relative("fit_checkpoints", "ms")
    assert all(1 < ratio < 1.5 for ratio in list(time.values())[1:])
    assert memory["one around all 12 blocks"] > 0.95 and memory["one around each"] < 1 / 4


def test_restoring_int8_weights_saves_memory_and_loses_time():
    time = relative("fit_quantisation", "ms")
    assert time["float16"] < 1 and time["int8, groups of 64"] > 2
    peak = costs("fit_quantisation", "MiB")["int8, groups of 64"]
    assert peak == pytest.approx(544 + 256, abs=2)


def test_checkpointed_chunks_need_a_tenth_of_the_memory_and_more_time():
    assert relative("fit_chunks", "MiB")["in_checkpointed_chunks"] < 0.1
    assert relative("fit_chunks", "ms")["in_checkpointed_chunks"] > 1


def test_two_techniques_pay_and_the_third_does_not():
    memory, time = relative("fit_together", "MiB"), relative("fit_together", "ms")
    two, three = "and checkpoints", "and 4 micro-batches"
    assert memory[two] < 1 / 4 and time[two] < 1
    assert 0.7 * memory[two] < memory[three] < memory[two] and time[three] > time[two]
    assert GRADIENTS / costs("fit_together", "MiB")[three] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("name", "least"),
    [("accumulate_gradients", 1.2), ("checkpoint_blocks", 1), ("chunk_the_loss", 2)],
)
def test_the_solutions_pay_for_their_memory_with_time(name, least):
    timing = recorded_exercises()[f"pytorch/{name}"]
    assert timing.reference_ms > least * timing.library_ms
