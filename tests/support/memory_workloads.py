"""Measures the bytes that common layers and losses need, forward and backward.

To record them again, on a GPU:

    python tests/support/memory_workloads.py tests/frontends/torch/memory_workloads.json
"""

import contextlib
import gc
import json
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as f
from torch.utils.checkpoint import checkpoint

ROWS, WIDTH = 1024, 256
MODES = ["float32", "autocast", "bfloat16"]


def labels(x):
    return torch.arange(len(x), device="cuda") % WIDTH


def heads(x):
    return x.view(4, -1, 4, WIDTH // 4).transpose(1, 2)


def cube(x):
    return x.view(4, -1, WIDTH)


def image(x):
    return x.view(16, 16, 32, 32)


def residual(x, w):
    for _ in range(3):
        x = x + torch.tanh(x @ w)
    return x


def quantized(x, w):
    scale = x.abs().amax(dim=1, keepdim=True) / 127
    return (x / scale).round().to(torch.int8)


# Each takes x, of ROWS × WIDTH, and w, of WIDTH × WIDTH. Both want gradients.
WORKLOADS = {
    "linear": lambda x, w: f.linear(x, w, w[0]),
    "linear_3d": lambda x, w: f.linear(cube(x), w, w[0]),
    "linear_strided": lambda x, w: f.linear(cube(x).transpose(0, 1), w, w[0]),
    "matmul_sliced": lambda x, w: x[:, ::2] @ w[::2],
    "bmm": lambda x, w: cube(x) @ cube(x).mT,
    "residual": residual,
    "checkpoint": lambda x, w: checkpoint(residual, x, w, use_reentrant=False),
    "relu": lambda x, w: f.relu(x @ w),
    "gelu": lambda x, w: f.gelu(x @ w),
    "silu": lambda x, w: f.silu(x @ w),
    "sigmoid": lambda x, w: torch.sigmoid(x @ w),
    "square": lambda x, w: (x @ w).square().mean(),
    "dropout": lambda x, w: f.dropout(x @ w),
    "softmax": lambda x, w: (x @ w).softmax(-1),
    "softmax_first": lambda x, w: (x @ w).softmax(0),
    "softmax_strided": lambda x, w: (x @ w).T.softmax(-1),
    "log_softmax": lambda x, w: (x @ w).log_softmax(-1),
    "logsumexp": lambda x, w: (x @ w).logsumexp(-1),
    "cross_entropy": lambda x, w: f.cross_entropy(x @ w, labels(x)),
    "cross_entropy_sum": lambda x, w: f.cross_entropy(x @ w, labels(x), reduction="sum"),
    "mse": lambda x, w: f.mse_loss(x @ w, x.detach()),
    "mse_sum": lambda x, w: f.mse_loss(x @ w, x.detach(), reduction="sum"),
    "l1": lambda x, w: f.l1_loss(x @ w, x.detach()),
    "smooth_l1": lambda x, w: f.smooth_l1_loss(x @ w, x.detach()),
    "huber": lambda x, w: f.huber_loss(x @ w, x.detach()),
    "bce_logits": lambda x, w: f.binary_cross_entropy_with_logits(x @ w, x.detach()),
    "layer_norm": lambda x, w: f.layer_norm(x @ w, [WIDTH], w[0], w[1]),
    "rms_norm": lambda x, w: f.rms_norm(x, [WIDTH], w[0]),
    "batch_norm": lambda x, w: f.batch_norm(x @ w, None, None, training=True),
    "group_norm": lambda x, w: f.group_norm(image(x), 4),
    "normalize": lambda x, w: f.normalize(x @ w),
    "embedding": lambda x, w: f.embedding(labels(x), w),
    "index": lambda x, w: w[labels(x)],
    "gather": lambda x, w: (x @ w).gather(1, labels(x)[:, None]),
    "attention": lambda x, w: f.scaled_dot_product_attention(*[heads(x)] * 3, is_causal=True),
    "sum": lambda x, w: (x @ w).sum(),
    "sum_rows": lambda x, w: (x @ w).sum(0),
    "sum_bool": lambda x, w: (x > 0).sum(),
    "mean_as_double": lambda x, w: x.mean(dtype=torch.float64),
    "var": lambda x, w: (x @ w).var(-1),
    "max": lambda x, w: (x @ w).max(-1).values,
    "argmax": lambda x, w: (x @ w).argmax(-1),
    "cumsum": lambda x, w: (x @ w).cumsum(-1),
    "topk": lambda x, w: (x @ w).topk(8).values,
    "sort": lambda x, w: (x @ w).sort().values,
    "cat": lambda x, w: torch.cat([part @ w for part in x.split(ROWS // 4)]),
    "slices": lambda x, w: sum((x[at : at + 256] @ w).sum() for at in range(0, ROWS, 256)),
    "where": lambda x, w: torch.where(x > 0, x @ w, 0),
    "masked_fill": lambda x, w: (x @ w).masked_fill(x > 0, 0),
    "quantise": quantized,
    "dequantise": lambda x, w: x.detach().to(torch.int8) * w[0].detach(),
    "upload_strided": lambda x, w: torch.ones(WIDTH, ROWS).T[::2].cuda(),
    "upload_as_half": lambda x, w: torch.ones(ROWS, WIDTH).to("cuda", torch.half),
    "download_strided": lambda x, w: x.detach()[:, ::2].cpu(),
    "max_pool": lambda x, w: f.max_pool2d(image(x), 2),
}
OPTIMIZERS = {
    "sgd": lambda weights: torch.optim.SGD(weights, 0.1),
    "momentum": lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9, weight_decay=0.1),
    "adam": torch.optim.Adam,
    "adam_one_by_one": lambda weights: torch.optim.Adam(weights, foreach=False),
    "adamw_fused": lambda weights: torch.optim.AdamW(weights, fused=True),
    "rmsprop": torch.optim.RMSprop,
}


def requested(figure):
    """Return a statistic of bytes before rounding, which the cache's state does not affect."""
    return torch.cuda.memory_stats()[f"requested_bytes.all.{figure}"]


def _start():
    torch.cuda.reset_peak_memory_stats()
    return requested("current")


def measure(name, mode):
    """Return the bytes held after the forward pass, and the peaks of both passes."""
    dtype = torch.bfloat16 if mode == "bfloat16" else torch.float32
    x, w = (torch.rand(n, WIDTH, device="cuda", dtype=dtype) for n in (ROWS, WIDTH))
    start = _start()
    with torch.autocast("cuda", torch.bfloat16) if mode == "autocast" else contextlib.nullcontext():
        result = WORKLOADS[name](x.requires_grad_(), w.requires_grad_())
    held, forward = requested("current"), requested("peak")
    _start()
    if result.requires_grad:
        result.backward(torch.ones_like(result))
    return [held - start, forward - start, requested("peak") - start]


def measure_optimizer(name):
    """Return the bytes held after two steps with clipping, and at their peak."""
    weights = [nn.Parameter(torch.rand(WIDTH, WIDTH, device="cuda")) for _ in range(6)]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    optimizer, start = OPTIMIZERS[name](weights), _start()
    for _ in range(2):
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
    return [requested("current") - start, requested("peak") - start]


def measure_all():
    gc.collect()
    figures = {f"{name} {mode}": measure(name, mode) for name in WORKLOADS for mode in MODES}
    return figures | {name: measure_optimizer(name) for name in OPTIMIZERS}


if __name__ == "__main__":
    measure_all()  # the libraries take their workspaces
    record = {"card": torch.cuda.get_device_name(), "torch": torch.__version__} | measure_all()
    rows = ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in record.items())
    Path(sys.argv[1]).write_text(f"{{\n{rows}\n}}\n")
