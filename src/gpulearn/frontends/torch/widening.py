"""Runs half-precision operators in float32 and rounds once, where CUDA's kernels do that.

The CPU's own half-precision kernels round partial sums, are slow, or do not exist.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any

import torch
from torch import Tensor

from gpulearn.frontends.torch.residence import is_on_device, tensors_in
from gpulearn.frontends.torch.schemas import Invocation

HALVES = (torch.float16, torch.bfloat16)
RUNNING_STATISTICS = ("running_mean", "running_var")  # batch_norm updates them, unannounced
Kernel = Callable[[Invocation], Any]  # it returns NotImplemented to leave a call to the CPU


def _map(convert: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_map(convert, element) for element in value)
    return convert(value) if isinstance(value, Tensor) else value


def widen(tensor: Tensor) -> Tensor:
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
