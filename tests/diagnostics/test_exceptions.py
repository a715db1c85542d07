"""An exception becomes a finding that blames the right party."""

import numpy as np
import pytest
import torch

import gpulearn
from gpulearn import user_code
from gpulearn.diagnostics.exceptions import explain
from gpulearn.profiler.occupancy import round_up


def test_a_part_that_chunk_did_not_make_is_explained():
    with pytest.raises(IndexError) as caught:
        torch.ones(9).chunk(4)[3]
    assert "tensor_split" in explain(caught.value).hint


def test_an_exception_inside_the_profiler_is_not_the_users_fault():
    with pytest.raises(ZeroDivisionError) as caught:
        round_up(1, 0)
    assert explain(caught.value).is_our_fault


def test_only_the_package_itself_is_ours():
    neighbor = gpulearn.__file__.replace("gpulearn/__init__", "numpy/__init__")
    assert user_code.is_ours(gpulearn.__file__)
    assert not user_code.is_ours(neighbor) and not user_code.is_ours(np.__file__)
