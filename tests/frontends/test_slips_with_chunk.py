import pytest
import torch

from gpulearn.diagnostics.exceptions import explain


def test_a_part_that_chunk_did_not_make_is_explained():
    with pytest.raises(IndexError) as caught:
        torch.ones(9).chunk(4)[3]
    assert "tensor_split" in explain(caught.value).hint
