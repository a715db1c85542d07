"""The solutions on a real GPU: right at full size, and in agreement with the emulator."""

import json

import numpy as np
import pytest
from support.answers import solution
from support.commands import gpulearn, python

from gpulearn.course import catalogue
from gpulearn.grading import tasks
from gpulearn.grading.answers import own_code
from gpulearn.grading.comparison import misses
from gpulearn.workers.worker import Worker

pytestmark = pytest.mark.gpu

# The assembler fuses a multiply and a subtraction, and Tensor Cores round in their own way.
ROUND_DIFFERENTLY = {"numba/remove_divergence", "cuda/mma_tile", "cuda/hgemm"}
TIMER = "pytorch/time_it_right"  # its harness pretends to be a card, so it is tried by itself
ON_ONE_CARD = [
    folder for folder in catalogue.exercises() if folder.id != TIMER and not folder.spec.ranks
]


def results(folder, emulated):
    spec = folder.spec
    with Worker(folder.language, emulated=emulated, seconds=600) as worker:
        tasks.load_in_worker(worker, own_code(folder, "solution"), spec.entry)
        for number, case in enumerate(spec.cases):
            reply = worker.call(
                tasks.run_case,
                language=folder.language,
                arguments=case.make(number),
                outputs=case.outputs,
                offsets=case.offsets,
                on_device=spec.arrays_on == "device",
                harness=folder.harness,
                memory_cap=None,
                unoptimized=False,
            )
            yield from (
                (name, np.asarray(values)) for name, (values, _) in reply["results"].items()
            )


@pytest.mark.parametrize("folder", ON_ONE_CARD, ids=lambda folder: folder.id)
def test_the_emulator_agrees_with_the_gpu(folder):
    both = list(results(folder, True)), list(results(folder, False))
    for (name, ours), (_, theirs) in zip(*both, strict=True):
        is_exact = folder.language in ("numba", "cuda") and folder.id not in ROUND_DIFFERENTLY
        if is_exact or ours.dtype.kind == "U":
            np.testing.assert_array_equal(ours, theirs)
        else:  # approximate instructions, Tensor Cores and libraries round in their own ways
            tolerance = folder.spec.tolerance_of(name)
            assert not misses(ours, theirs.astype(np.float64), tolerance).any(), name


def test_the_timing_solution_agrees_with_cuda_events():
    script = f"""{solution(TIMER)}
from gpulearn.timing.clock import device_times

a = torch.rand(4096, 4096, device="cuda")
print(milliseconds_per_call(lambda: a @ a, 20) / device_times({{0: lambda: a @ a}})[0])
"""
    assert float(python("-c", script, GPULEARN_DEVICE="gpu").stdout) == pytest.approx(1, rel=0.3)


def test_a_passing_answer_is_timed_and_an_unsafe_one_is_not(tmp_path):
    def run(*arguments):
        return json.loads(
            gpulearn(
                *arguments, "cuda/vector_add", "--json", cwd=tmp_path, GPULEARN_DEVICE="gpu"
            ).stdout
        )

    gpulearn("start", tmp_path)
    answer = tmp_path / "exercises/cuda/vector_add.py"
    answer.write_text(solution("cuda/vector_add"))
    assert run("check")["gpu"]["answer_ms"] > 0
    answer.write_text(solution("cuda/vector_add", "if (i < n) out", "out"))
    assert run("check")["gpu"] is None
    (row,) = run("bench")
    assert (row["answer_ms"], row["recorded"]) == (None, False) and "not timed" in row[
        "answer_note"
    ]
