"""Allocated and reserved bytes, and running out of them.

Tensors here are under 1 MiB wherever bytes are compared exactly: a GPU's allocator may return a
larger block whole, but always splits a small one.
"""

import gc

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from gpulearn.device import emulated

KIB, MIB = 1 << 10, 1 << 20


@pytest.fixture
def used():
    """Return a function that counts the test's allocated bytes, without cuBLAS's workspaces."""
    gc.collect()
    if torch.cuda.get_device_name() != emulated.current_target().device_name:
        torch._C._cuda_clearCublasWorkspaces()  # an old workspace may pin a large segment
    torch.cuda.empty_cache()
    layer = nn.Linear(8, 8).cuda()
    layer(torch.ones(8, 8, device="cuda")).sum().backward()
    del layer
    gc.collect()
    start = torch.cuda.memory_allocated()
    return lambda: torch.cuda.memory_allocated() - start


@pytest.fixture
def room_for_64_mib(used):
    torch.cuda.empty_cache()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 64 * MIB) / total)
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


def floats(size, **options):
    return torch.ones(size // 4, device="cuda", **options)


def test_storage_is_counted_in_blocks_until_its_last_view_dies(used):
    tensor, host = floats(516), torch.ones(1000)
    view = tensor[:1]
    del tensor, host
    assert used() == 1024
    del view
    assert used() == 0


def test_the_peak_includes_temporaries(used):
    x = floats(64 * KIB)
    torch.cuda.reset_peak_memory_stats()
    start = torch.cuda.memory_allocated()
    x.copy_(x * 2 + 1)
    assert torch.cuda.max_memory_allocated() - start == 128 * KIB
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == start


def test_resizing_is_counted(used):
    x, out = floats(4 * KIB), floats(0)
    torch.neg(x, out=out)
    assert used() == 8 * KIB
    x.resize_(2048)
    assert used() == 12 * KIB
    x.untyped_storage().resize_(0)
    assert used() == 4 * KIB


def test_backward_frees_activations_and_leaves_gradients(used):
    x = floats(64 * KIB, requires_grad=True)
    loss = x.exp().exp().sum()
    assert used() == 3 * 64 * KIB + 512
    loss.backward()
    assert used() == 2 * 64 * KIB + 512


def test_the_peak_of_backward_has_no_extra_copy_of_a_gradient():
    x = floats(64 * KIB, requires_grad=True)
    loss = x.exp().sum()
    torch.cuda.reset_peak_memory_stats()
    start = torch.cuda.memory_allocated()
    loss.backward()
    assert torch.cuda.max_memory_allocated() - start == 64 * KIB + 512


def test_a_gradient_that_something_else_holds_is_not_added_to_in_place(used):
    x, kept = floats(64 * KIB, requires_grad=True), []
    later, earlier = x.sin(), x.cos()
    earlier.grad_fn.register_hook(lambda gradients, _: kept.append(gradients[0]))
    (later.sum() + earlier.sum()).backward()
    del later, earlier
    assert used() == 3 * 64 * KIB


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_keeps_no_activations(used, mode):
    x, weight = floats(64 * KIB).view(-1, 128), floats(64 * KIB, requires_grad=True)
    with mode():
        result = functional.linear(x, weight.view(128, 128)).exp().reshape(-1).contiguous()
        assert result.is_cuda
        assert result.cpu().is_cpu
    assert used() == 3 * 64 * KIB


def test_autocast_casts_a_weight_once_in_a_region(used):
    x = floats(64 * KIB).view(128, 128).half()
    weight = torch.ones(128, 128, device="cuda", requires_grad=True)
    start = used()
    with torch.autocast("cuda"):
        results = [x @ weight for _ in range(3)]
        assert used() - start == (len(results) + 1) * 32 * KIB
    assert used() - start == len(results) * 32 * KIB


def test_dropout_saves_a_mask_of_bytes(used):
    result = functional.dropout(floats(64 * KIB, requires_grad=True))
    assert used() == 2 * result.nbytes + result.numel()


def test_checkpointing_and_offloading_drop_activations(used):
    x = floats(64 * KIB, requires_grad=True)
    result = checkpoint(lambda x: x.sin().sin().sin(), x, use_reentrant=False)
    assert used() == 2 * 64 * KIB
    with torch.autograd.graph.save_on_cpu():
        result = x.sin().sin().sin()
    assert used() == 2 * 64 * KIB
    result.sum().backward()
    assert x.grad.is_cuda


def test_adam_keeps_two_moments_for_each_weight(used):
    weight = floats(64 * KIB, requires_grad=True)
    optimizer = torch.optim.Adam([weight])
    weight.sum().backward()
    optimizer.step()
    assert used() == 4 * 64 * KIB


def test_freed_memory_stays_reserved_until_the_cache_is_emptied(used):
    torch.cuda.empty_cache()
    start = torch.cuda.memory_reserved()
    floats(64 * MIB)
    assert (used(), torch.cuda.memory_reserved() - start) == (0, 64 * MIB)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == start


def test_passing_the_cap_raises_and_leaves_the_device_usable(used, room_for_64_mib):
    kept = floats(40 * MIB)
    with pytest.raises(torch.OutOfMemoryError, match=r"Tried to allocate 40.00 MiB.* allowed; "):
        kept.cumsum(0)
    assert used() == 40 * MIB
    del kept
    assert floats(40 * MIB)[-1].item() == 1


def test_backward_can_run_out_of_memory(room_for_64_mib):
    loss = floats(24 * MIB, requires_grad=True).exp().sum()
    with pytest.raises(torch.OutOfMemoryError):
        loss.backward()


@pytest.mark.parametrize(
    "huge",
    [
        lambda column: torch.zeros(1 << 38, device="cuda"),
        lambda column: column + column.T,
        lambda column: column @ column.T,
        lambda column: column.repeat(1, len(column)),
        lambda column: column.expand(-1, len(column)).contiguous(),
    ],
)
def test_a_huge_result_is_refused_before_it_is_computed(huge):
    with pytest.raises(torch.OutOfMemoryError, match=r"Tried to allocate 1024\.00 GiB\. GPU 0"):
        huge(torch.ones(1 << 19, 1, device="cuda"))


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_attention_never_holds_the_score_matrix(dropout):
    x = torch.randn(1, 1, 1024, 16, device="cuda", requires_grad=True)
    torch.cuda.reset_peak_memory_stats()
    start = torch.cuda.memory_allocated()
    functional.scaled_dot_product_attention(x, x, x, dropout_p=dropout).sum().backward()
    assert torch.cuda.max_memory_allocated() - start < 1024 * 1024 * 4
