"""The solutions on a real GPU: right at full size, and in agreement with the emulator."""

import json

import numpy as np
import pytest
from support.answers import solution
from support.commands import gpulearn

from gpulearn.course import catalogue
from gpulearn.grading import tasks
from gpulearn.grading.answers import own_code
from gpulearn.grading.comparison import misses
from gpulearn.workers.worker import Worker

pytestmark = pytest.mark.gpu


def results(folder, emulated):
    spec = folder.spec
    with Worker(folder.language, emulated=emulated, seconds=600) as worker:
        tasks.load_in(worker, own_code(folder, "solution"), spec.entry)
        for number, case in enumerate(spec.cases):
            reply = worker.call(
                tasks.run_case,
                language=folder.language,
                arguments=case.make(number),
                outputs=case.outputs,
                on_device=spec.arrays_on == "device",
                harness=folder.harness,
                memory_cap=None,
                unoptimized=False,
            )
            yield from (values for values, _ in reply["results"].values())


@pytest.mark.parametrize("folder", catalogue.exercises(), ids=lambda folder: folder.id)
def test_the_emulator_agrees_with_the_card(folder):
    for ours, theirs in zip(list(results(folder, True)), list(results(folder, False)), strict=True):
        if folder.language in ("numba", "cuda"):
            np.testing.assert_array_equal(ours, theirs)
        else:  # approximate instructions, Tensor Cores and libraries round in their own ways
            assert not misses(ours, theirs.astype(np.float64), folder.spec.tolerance).any()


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
