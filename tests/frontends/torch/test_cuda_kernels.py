"""Operators give CUDA's results, dtypes and errors where the CPU's differ."""

import pytest
import torch
from torch.nn import functional
from torch.nn.utils import rnn

HALVES = [torch.float16, torch.bfloat16]


def ones(*shape, dtype=torch.float16):
    return torch.ones(shape, device="cuda", dtype=dtype)


@pytest.mark.parametrize("dtype", HALVES)
def test_layer_norm_sums_its_bias_gradient_in_float32(dtype):
    x, bias = torch.randn(2048, 64, device="cuda", dtype=dtype), ones(64, dtype=dtype)
    y = functional.layer_norm(x, (64,), ones(64, dtype=dtype), bias.requires_grad_())
    y.backward(torch.full_like(x, 0.125))
    assert bias.grad.tolist() == [256] * 64


def test_atomic_additions_in_bfloat16_stall_at_256():
    index = torch.zeros(1000, dtype=torch.long, device="cuda")
    totals = torch.zeros(1, 4, dtype=torch.bfloat16, device="cuda")
    assert totals.index_add_(0, index, ones(1000, 4, dtype=torch.bfloat16)).tolist() == [[256] * 4]


def test_a_widened_operator_writes_to_its_own_output():
    out = ones(0)
    assert torch.mm(ones(2, 3), ones(3, 2), out=out) is out
    assert out.is_cuda and out.dtype == torch.float16 and out.tolist() == [[3, 3], [3, 3]]


def test_a_widened_operator_takes_no_device_memory_for_its_float32_copies():
    a = ones(512, 512)
    a @ a  # a GPU takes its workspace
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    a @ a
    assert torch.cuda.max_memory_allocated() - before == a.nbytes


def test_an_integer_matrix_product_is_refused_only_on_the_device():
    a = ones(4, 4, dtype=torch.long)
    with pytest.raises(NotImplementedError, match="\"addmm_cuda\" not implemented for 'Long'"):
        a @ a
    assert (a.cpu() @ a.cpu()).sum() == 64


def test_a_custom_operator_without_a_cuda_kernel_is_refused():
    @torch.library.custom_op("test_cuda_kernels::host_only", mutates_args=(), device_types="cpu")
    def host_only(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    assert host_only(torch.ones(1)).item() == 2
    with pytest.raises(NotImplementedError):
        host_only(ones(1))


def test_histc_counts_integers():
    experts = torch.tensor([0, 3, 3, 1], dtype=torch.int32, device="cuda")
    assert torch.histc(experts, bins=4, min=0, max=3).tolist() == [1, 1, 0, 2]


def test_a_product_of_halves_can_keep_its_float32_sum():
    product = torch.mm(ones(1, 2049), ones(2049, 1), out_dtype=torch.float32)
    assert product.dtype == torch.float32 and product.item() == 2049


def test_a_zero_divisor_spoils_only_its_own_quotient():
    divisors = torch.tensor([2, 0, 3], device="cuda")
    assert torch.where(divisors > 0, 12 // divisors, 0).tolist() == [6, 0, 4]


def test_padded_lengths_stay_on_the_host():
    packed = rnn.pack_padded_sequence(torch.randn(5, 3, 4, device="cuda"), [5, 3, 2])
    padded, lengths = rnn.pad_packed_sequence(packed)
    assert padded.is_cuda and lengths.numpy().tolist() == [5, 3, 2]


def test_data_parallel_uploads_a_host_batch_and_returns_its_gradient():
    model = torch.nn.DataParallel(torch.nn.Linear(4, 2).cuda(), device_ids=[0])
    batch = torch.randn(6, 4, requires_grad=True)
    (output := model(batch)).sum().backward()
    assert output.is_cuda and batch.grad.is_cpu
    torch.testing.assert_close(batch.grad[0], model.module.weight.sum(0).cpu())


@pytest.mark.emulator
def test_an_operator_that_only_cuda_has_is_unsupported_by_name():
    with pytest.raises(Exception, match=r"unsupported.*_thnn_fused_gru_cell"):
        torch.ops.aten._thnn_fused_gru_cell(ones(3, 6), ones(3, 6), ones(3, 2))


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_an_operator_keeps_the_conjugates_that_it_takes_inside(device):
    matrix = torch.tensor([[1 + 2j, 3], [1j, 4 - 1j]], device=device)
    torch.testing.assert_close(torch.linalg.pinv(matrix), torch.linalg.inv(matrix))


def test_a_bare_index_names_the_gpu_in_any_build():
    assert torch.device(0) == torch.device("cuda", 0)
