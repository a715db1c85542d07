"""What PyTorch's work adds to the emulated device's counters."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from gpulearn.device.emulated import current_device

pytestmark = pytest.mark.emulator


def counted(work):
    before = current_device().counters.copy()
    work()
    return dict(current_device().counters - before)


def test_copies_count_their_bytes_and_no_launch():
    host, gpu = torch.ones(10), torch.ones(10, device="cuda")
    up, down = {"bytes_to_device": 40, "copies": 1}, {"bytes_to_host": 40, "copies": 1}
    assert counted(host.cuda) == counted(lambda: gpu.copy_(host)) == up
    assert counted(lambda: torch.tensor([1.0] * 10, device="cuda")) == up
    assert counted(gpu.cpu) == counted(gpu.tolist) == {**down, "syncs": 1}
    assert counted(lambda: gpu.to("cpu", non_blocking=True)) == down
    assert counted(gpu.cuda) == {}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x[0] > 0),
        lambda x: float(x[0]),
        lambda x: f"{x[0]:.1f}",
        lambda x: repr(x),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: x.equal(x),
        lambda x: torch.tensor([x[0]]),
        lambda x: torch.cuda.synchronize(),
        lambda x: torch.cuda.current_stream().synchronize(),
    ],
)
def test_reading_a_value_waits_once(wait, mode):
    with mode():
        x = torch.ones(4, device="cuda")
        assert counted(lambda: wait(x))["syncs"] == 1


def test_a_training_step_neither_waits_nor_copies():
    model = nn.Sequential(nn.Embedding(4, 4), nn.Dropout(), nn.LayerNorm(4), nn.Linear(4, 4)).cuda()
    optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.arange(4, device="cuda")

    def step():
        logits = model(tokens)
        logits[logits > 5] = 0
        loss = functional.cross_entropy(logits, tokens) + logits[tokens].mean()
        (loss + (logits * functional.one_hot(tokens, 4)).sum()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    assert set(counted(step)) == {"library_launches", "library_flops"}


def test_views_allocations_and_host_work_launch_nothing():
    x, host = torch.ones(4, 4, device="cuda"), torch.ones(4, 4)
    assert counted(lambda: (x.T[1:].detach(), x.view(-1), torch.empty_like(x), host @ host)) == {}
    assert counted(lambda: (x * 2 + 1).sum()) == {"library_launches": 3}


@pytest.mark.parametrize(
    ("operation", "shapes"),
    [
        (torch.matmul, [(2, 3, 4), (2, 4, 5)]),
        (functional.linear, [(2, 3, 4), (5, 4), (5,)]),
        (functional.conv2d, [(2, 3, 6, 6), (4, 3, 3, 3)]),
        (functional.conv_transpose2d, [(2, 3, 6, 6), (3, 4, 3, 3)]),
    ],
)
def test_flops_agree_with_the_flop_counter_of_pytorch(operation, shapes):
    inputs = [torch.ones(shape, device="cuda", requires_grad=True) for shape in shapes]
    with FlopCounterMode(display=False) as reference:
        counts = counted(lambda: operation(*inputs).sum().backward())
    assert counts["library_flops"] == reference.get_total_flops()


def test_flops_include_vectors_and_attention():
    x = torch.ones(1, 2, 6, 8, device="cuda")
    attend = functional.scaled_dot_product_attention
    assert counted(lambda: x[0, 0] @ x[0, 0, 0])["library_flops"] == 2 * 6 * 8
    assert counted(lambda: attend(x, x, x))["library_flops"] == 2 * (2 * 2 * 6 * 6 * 8)
