"""Autograd, optimizers, checkpointing and mixed precision on the device."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint, checkpoint_sequential


def leaf(*shape, device="cuda"):
    return torch.randn(*shape, device=device, requires_grad=True)


def test_gradients_return_to_the_device_that_they_came_from():
    host, gpu = leaf(3, device="cpu"), leaf(3)
    (host.to("cuda", torch.float64) * 2).sum().backward()
    (gpu.cpu() * 3).sum().backward()
    assert (host.grad.type(), host.grad.tolist()) == ("torch.FloatTensor", [2] * 3)
    assert (gpu.grad.type(), gpu.grad.tolist()) == ("torch.cuda.FloatTensor", [3] * 3)


def test_gradients_cross_back_through_copy_and_host_scalars():
    host, scale = leaf(3, device="cpu"), torch.tensor(2.0, requires_grad=True)
    (torch.zeros(3, device="cuda").copy_(host) * scale).sum().backward()
    assert (host.grad.device.type, host.grad.tolist()) == ("cpu", [2] * 3)
    assert scale.grad.is_cpu


def test_the_zeros_of_unused_outputs_are_on_the_device():
    x = leaf(2, 3)
    (gradient,) = torch.autograd.grad(x.unbind()[0].split(1)[1].sum(), x)
    assert (gradient.is_cuda, gradient.tolist()) == (True, [[0, 1, 0], [0, 0, 0]])


def test_custom_backward_and_hooks_see_the_device():
    seen = []

    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 2, x * 3

        @staticmethod
        def backward(context, used, unused):
            seen.extend([used.is_cuda, unused.is_cuda, not torch.ones(1).is_cuda])
            with pytest.raises(RuntimeError, match="same device"):
                used + torch.ones(3)
            return used * torch.full((3,), 2.0, device="cuda")

    x = leaf(3)
    x.register_hook(lambda gradient: seen.append(gradient.is_cuda))
    Pair.apply(x)[0].sum().backward()
    assert seen == [True] * 4
    assert x.grad.tolist() == [2] * 3


def test_second_derivatives_cross_devices():
    x = torch.tensor([2.0], requires_grad=True)
    (first,) = torch.autograd.grad((x.cuda() ** 3).sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x)
    assert (first.item(), second.item(), second.is_cpu) == (12, 12, True)


@pytest.mark.parametrize(
    "make",
    [
        lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9),
        lambda weights: torch.optim.Adam(weights, foreach=False),
        lambda weights: torch.optim.AdamW(weights),
        lambda weights: torch.optim.AdamW(weights, fused=True),
    ],
)
def test_optimizers_take_the_same_steps_as_on_the_host(make):
    torch.manual_seed(0)
    host, x = nn.Linear(4, 2), torch.randn(8, 4)
    gpu = copy.deepcopy(host).cuda()
    for model, batch in [(host, x), (gpu, x.cuda())]:
        optimizer = make(model.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
    torch.testing.assert_close(gpu.weight.cpu(), host.weight)
    assert all(state.is_cuda for state in optimizer.state[gpu.weight].values() if state.dim())


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (2, 5, 8)),
        (
            lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2)),
            (2, 3, 6, 6),
        ),
        (lambda: nn.LSTM(4, 4), (3, 2, 4)),
        (lambda: nn.GRU(4, 4), (3, 2, 4)),
        (lambda: nn.LazyLinear(3), (2, 4)),
    ],
)
def test_standard_layers_train(make, shape):
    model = make().cuda()
    output = model(torch.randn(shape, device="cuda"))
    (output[0] if isinstance(output, tuple) else output).sum().backward()
    assert all(weight.grad.is_cuda for weight in model.parameters())


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("mixed", [True, False])
def test_checkpoints_recompute_the_same_masks_and_types(reentrant, mixed):
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Softmax(-1), nn.Linear(8, 8)).cuda()
    x = leaf(4, 8)

    def gradient(run):
        torch.manual_seed(1)
        x.grad = None
        with torch.autocast("cuda", torch.bfloat16, enabled=mixed):
            loss = run().square().sum()
        loss.backward()
        return x.grad

    plain = gradient(lambda: model(x))
    assert plain.abs().sum() > 0
    assert plain.equal(gradient(lambda: checkpoint(model, x, use_reentrant=reentrant)))
    assert plain.equal(
        gradient(lambda: checkpoint_sequential(model, 2, x, use_reentrant=reentrant))
    )


@pytest.mark.parametrize("low", [torch.float16, torch.bfloat16])
def test_autocast_follows_the_policy_of_cuda(low):
    x = torch.rand(4, 4, device="cuda")
    half, labels = x.to(low), torch.zeros(4, dtype=torch.long, device="cuda")
    with torch.autocast("cuda", low):
        lowered = [
            x @ x,
            functional.linear(x, x, x[0]),
            torch.einsum("ij,jk->ik", x, x),
            functional.conv1d(x[None], x[..., None]),
            functional.scaled_dot_product_attention(*[x[None, None]] * 3),
            half.relu(),
            half.mean(),
            half.sum(dtype=low),
        ]
        widened = [
            half.softmax(-1),
            half.sum(),
            half.exp(),
            half**2,
            2**half,
            half.norm(),
            functional.layer_norm(half, (4,)),
            functional.cross_entropy(half, labels),
            functional.mse_loss(half, x),
            torch.dot(half[0], x[0]),
            torch.addcmul(half, half, x),
            x.cpu() @ x.cpu(),
            torch.mm(x, x, out=torch.empty_like(x)),
        ]
        assert (x.double() @ x.double()).dtype == torch.float64
        with torch.autocast("cuda", enabled=False):
            assert (x @ x).dtype == torch.float32
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            functional.binary_cross_entropy(x, x)
    assert [tensor.dtype for tensor in lowered] == [low] * len(lowered)
    assert [tensor.dtype for tensor in widened] == [torch.float32] * len(widened)
    assert (x @ x).dtype == torch.float32


def test_the_hosts_autocast_leaves_device_tensors_alone():
    host, gpu = leaf(2, 2, device="cpu"), leaf(2, 2)
    with torch.autocast("cpu", torch.bfloat16):
        assert (gpu @ gpu).dtype == functional.linear(gpu, gpu).dtype == torch.float32
        assert (host @ host).dtype == torch.bfloat16


def test_autocast_forgets_its_cast_weights_when_the_region_ends():
    weight, x = leaf(1, 1), torch.ones(1, 1, device="cuda")
    for value in (1.0, 2.0):
        weight.data.fill_(value)
        with torch.autocast("cuda"):
            assert (x @ weight).item() == value


def test_the_gradient_scaler_skips_a_step_that_overflowed():
    model = nn.Linear(2, 1, bias=False).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scaler, moved = torch.amp.GradScaler("cuda", init_scale=2.0**16), []
    for _ in range(2):
        before = model.weight.clone()
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = model(torch.ones(1, 2, device="cuda")).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        moved.append(not model.weight.equal(before))
    assert (moved, scaler.get_scale()) == ([False, True], 2.0**15)


def test_attention_drops_the_same_weights_in_backward_as_in_forward():
    query, key, value = (leaf(1, 2, 16, 8) for _ in range(3))
    output = functional.scaled_dot_product_attention(query, key, value, dropout_p=0.5)
    output.sum().backward()
    # The output is linear in the values, so their gradient must give back its sum.
    torch.testing.assert_close((value.grad * value).sum(), output.sum(), atol=1e-3, rtol=1e-3)
    assert not output.allclose(functional.scaled_dot_product_attention(query, key, value))


def test_masked_attention_agrees_between_backends():
    inputs, mask = [leaf(1, 2, 16, 8) for _ in range(3)], torch.ones(16, 16, device="cuda").tril()
    results = []
    for backend in (SDPBackend.MATH, SDPBackend.EFFICIENT_ATTENTION):
        with sdpa_kernel(backend):
            output = functional.scaled_dot_product_attention(*inputs, mask.bool(), scale=0.5)
        results.append([output, *torch.autograd.grad(output.square().sum(), inputs)])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_tf32_costs_precision_only_when_it_is_allowed():
    a, b = torch.randn(2, 512, 512, device="cuda")
    exact = a.double() @ b.double()

    def error():
        return ((a @ b - exact).norm() / exact.norm()).item()

    assert error() < 1e-5
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        assert 1e-4 < error() < 1e-3
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
