"""A benchmark's formula for the card must be the one that answers are graded by."""

import pytest
from support.commands import python

from gpulearn.course import catalogue

ON_CARD = [
    folder
    for folder in catalogue.exercises()
    if folder.spec.benchmark and folder.spec.benchmark.expected_on_card
]
SCRIPT = """
import sys
from pathlib import Path

import numpy as np

import gpulearn
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.timing.task import on_card

gpulearn.setup()
spec = ExerciseFolder.read(Path(sys.argv[1])).spec
for number, case in enumerate(spec.cases):
    arguments = case.make(number)
    expected = spec.results_for(case, arguments)
    got = spec.results_for(case, arguments, on_card(spec.benchmark.expected_on_card))
    assert got.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], rtol=1e-7, atol=1e-7, strict=True)
print("they agree")
"""


@pytest.mark.parametrize("folder", ON_CARD, ids=lambda folder: folder.id)
@pytest.mark.slow
def test_the_formula_for_the_gpu_agrees_with_expected(folder):
    run = python("-c", SCRIPT, folder.path)
    assert "they agree" in run.stdout, run.stderr
