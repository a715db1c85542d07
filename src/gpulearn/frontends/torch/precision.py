"""Gives operators the precision of CUDA's kernels, in FP16, BF16 and TF32.

Most half-precision operators run in float32 and round once, as on a GPU. The CPU's own kernels
round partial sums, are slow, or do not exist. Scatters and some scans are the reverse: CUDA keeps
their running sum in half precision.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container
from typing import Any

import torch
from torch import Tensor

from gpulearn.device.emulated import current_target
from gpulearn.frontends.torch.placement import is_on_device, tensors_in
from gpulearn.frontends.torch.schemas import Invocation, Operator
from gpulearn.target import WARP

HALVES = (torch.float16, torch.bfloat16)
RUNNING_STATISTICS = ("running_mean", "running_var")  # batch_norm updates them, unannounced
Kernel = Callable[[Invocation], Any]  # it returns NotImplemented to leave a call to the CPU


def _map(convert: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_map(convert, element) for element in value)
    return convert(value) if isinstance(value, Tensor) else value


def widen(tensor: Tensor) -> Tensor:
    """Return a half-precision tensor in single precision, and any other unchanged."""
    if tensor.dtype == torch.complex32:
        return tensor.to(torch.complex64)
    return tensor.float() if tensor.dtype in HALVES else tensor


def in_float32(call: Invocation, half: torch.dtype, kept: Container[int] = ()) -> Any:
    """Run an operator on widened arguments. Round its results, except those at `kept` positions."""

    def narrow(tensor: Tensor) -> Tensor:
        narrower = {torch.float32: half, torch.complex64: torch.complex32}
        return tensor.to(narrower.get(tensor.dtype, tensor.dtype))

    wide = {name: _map(widen, value) for name, value in call.arguments.items()}
    for name in ("dtype", "input_dtype"):
        if wide.get(name) in (*HALVES, torch.complex32):
            wide[name] = torch.complex64 if wide[name].is_complex else torch.float32
    results = call.replacing(**wide).run()
    originals = {}
    for name in {*call.operator.written, *RUNNING_STATISTICS}:
        pairs = zip(
            tensors_in([call.arguments.get(name)]), tensors_in([wide.get(name)]), strict=True
        )
        for original, computed in pairs:
            originals[id(computed)] = original
            if original is not computed:
                if original.shape != computed.shape:
                    original.resize_(computed.shape)
                original.copy_(computed)

    def finish(position: int, result: Any) -> Any:
        if id(result) in originals:
            return originals[id(result)]
        return result if position in kept else _map(narrow, result)

    if isinstance(results, tuple):
        return tuple(finish(*numbered) for numbered in enumerate(results))
    return finish(0, results)


def common_half(call: Invocation, ignored: Container[str] = ()) -> torch.dtype | None:
    """Return the half-precision dtype that all floating-point arguments have, if they do."""
    values = [value for name, value in call.arguments.items() if name not in ignored]
    dtypes = {tensor.dtype for tensor in tensors_in(values)}
    dtypes |= {call.arguments["dtype"]} if call.arguments.get("dtype") else set()
    reals = {dtype.to_real() for dtype in dtypes if dtype.is_floating_point or dtype.is_complex}
    return reals.pop() if len(reals) == 1 and reals <= set(HALVES) else None


def widened(*, kept: Container[int] = (), ignored: Container[str] = ()) -> Kernel:
    """Make a kernel that widens. Mixed dtypes go to the CPU as they are, for its error."""

    def kernel(call: Invocation) -> Any:
        half = common_half(call, ignored)
        return NotImplemented if half is None else in_float32(call, half, kept)

    return kernel


def arithmetic(call: Invocation) -> Any:
    """Keep `alpha` and host scalars in float32, and round device scalars to the result's dtype."""
    operands = {name: call.arguments[name] for name in ("self", "other")}
    dtypes = {getattr(operand, "dtype", None) for operand in operands.values()}
    if dtypes.isdisjoint(HALVES) or (len(dtypes) == 1 and "alpha" not in call.arguments):
        return NotImplemented
    half = torch.result_type(*operands.values())
    if half not in HALVES or any(
        call.arguments[name].dtype != half for name in call.operator.written
    ):
        return NotImplemented
    for name, operand in operands.items():
        if isinstance(operand, Tensor) and is_on_device(operand):
            operands[name] = operand.to(half)
    return in_float32(call.replacing(**operands), half)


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
    """Run a half-precision `scatter_add` with the rounding of `atomicAdd`."""
    source, index = call.arguments["src"], call.arguments["index"]
    is_sum = call.arguments.get("reduce", "sum") == "sum" and call.arguments.get(
        "include_self", True
    )
    if not (is_sum and _uses_atomics(call, source) and index.dim() == source.dim()):
        return NotImplemented
    return _add_one_by_one(call, source[tuple(map(slice, index.shape))], index)


def index_add(call: Invocation) -> Any:
    """Run a half-precision `index_add` with the rounding of `atomicAdd`."""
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


TF32_FACTORS = {
    **dict.fromkeys(["mm", "bmm"], (0, 1)),
    **dict.fromkeys(["addmm", "addmm_", "baddbmm", "baddbmm_"], (1, 2)),
}
TF32_DROPPED_BITS = 13
TF32_ULP = 1 << TF32_DROPPED_BITS


def _round_to_tf32(factor: Tensor) -> Tensor:
    bits = factor.view(torch.int32)
    is_odd = bits >> TF32_DROPPED_BITS & 1
    rounded = (bits + (TF32_ULP // 2 - 1) + is_odd) & -TF32_ULP
    return torch.where(factor.isnan(), factor, rounded.view(torch.float32))


def round_factors(operator: Operator, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Round a product's float32 factors to TF32's 10 bits of mantissa, if the script allows TF32.

    As with cuBLAS on an H100, rounding is to the nearest, with ties to even. A product with a
    single row or column is not rounded, because it runs on CUDA cores.
    """
    positions = TF32_FACTORS.get(operator.name)
    if positions is None or torch.backends.cuda.matmul.fp32_precision != "tf32":
        return args
    if current_target().capability < 80:  # TF32 came with Ampere
        return args
    left, right = (args[position] for position in positions)
    if left.shape[-2:-1] == (1,) or right.shape[-1:] == (1,):
        return args
    return tuple(
        _round_to_tf32(value) if position in positions and value.dtype == torch.float32 else value
        for position, value in enumerate(args)
    )
