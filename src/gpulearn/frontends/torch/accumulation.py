"""Operators whose CUDA kernels keep a running sum in half precision, where the CPU's do not."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpulearn.emulator.launch import WARP
from gpulearn.frontends.torch.schemas import Invocation
from gpulearn.frontends.torch.widening import HALVES, Kernel, common_half, in_float32


def _add_one_by_one(call: Invocation, source: Tensor, index: Tensor) -> Tensor:
    """Round after each addition, as atomicAdd does. So does the CPU's index_add_ on a vector."""
    target, dim = call.arguments["self"], call.arguments["dim"] % source.dim()
    totals = target.clone(memory_format=torch.contiguous_format)
    result = call.run()  # for its checks of the arguments, and its layout
    positions = torch.arange(totals.numel()).view(totals.shape).gather(dim, index)
    totals.view(-1).index_add_(0, positions.flatten(), source.flatten())
    return result.copy_(totals)


def _uses_atomics(call: Invocation, source: Tensor) -> bool:
    is_exact = torch.are_deterministic_algorithms_enabled()
    is_filled = source.dim() == call.arguments["self"].dim() > 0 and call.arguments["index"].numel()
    return bool(source.dtype in HALVES and is_filled and not is_exact)


def scatter_add(call: Invocation) -> Any:
    source, index = call.arguments["src"], call.arguments["index"]
    is_sum = call.arguments.get("reduce", "sum") == "sum" and call.arguments.get(
        "include_self", True
    )
    if not (is_sum and _uses_atomics(call, source) and index.dim() == source.dim()):
        return NotImplemented
    return _add_one_by_one(call, source[tuple(map(slice, index.shape))], index)


def index_add(call: Invocation) -> Any:
    source, index, dim = (call.arguments[name] for name in ("source", "index", "dim"))
    if not (_uses_atomics(call, source) and index.numel() == source.size(dim)):
        return NotImplemented
    shape = [1] * source.dim()
    shape[dim] = -1
    scaled = source * call.arguments.get("alpha", 1)
    return _add_one_by_one(call, scaled, index.long().reshape(shape).expand(source.shape))


def index_put(call: Invocation) -> Any:
    """Sum duplicates in float32 if a warp spans the slice. Wider slices round each time."""
    half = common_half(call) if call.arguments.get("accumulate") else None
    if half is None:
        return NotImplemented
    shape, indexed = list(call.arguments["self"].shape), []
    for index in call.arguments["indices"]:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        indexed += [index is not None] * (index.dim() if is_mask else 1)
    width = math.prod(size for axis, size in enumerate(shape) if not any(indexed[axis : axis + 1]))
    return in_float32(call, half) if width <= WARP else NotImplemented


def scan(combine: Callable[..., Tensor]) -> Kernel:
    """Make a kernel for a scan. Along an outer axis, one thread runs down each column."""

    def kernel(call: Invocation) -> Any:
        values, dim = call.arguments["self"], call.arguments["dim"]
        half = call.arguments.get("dtype") or values.dtype
        if half not in HALVES or not isinstance(dim, int) or values.dim() < 2:
            return NotImplemented
        if values.size(dim) in (0, values.numel()) or dim % values.dim() == values.dim() - 1:
            return NotImplemented
        totals = values.to(half, copy=True)
        steps = totals.unbind(dim)
        for previous, current in itertools.pairwise(steps):
            combine(previous, current, out=current)
        return call.run().copy_(totals)

    return kernel
