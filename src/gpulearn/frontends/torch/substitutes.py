"""Kernels for the overloads and dtypes that CUDA has and the CPU lacks, or treats differently."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gpulearn.frontends.torch.context import STATE
from gpulearn.frontends.torch.refusals import FLOAT8, INTEGERS
from gpulearn.frontends.torch.residence import is_on_device, tensors_in
from gpulearn.frontends.torch.schemas import Invocation
from gpulearn.frontends.torch.widening import HALVES, Kernel, common_half, in_float32, widen

HALF_FFT = object()  # stands for the function in a call that has widened a float16 signal


def _into_out(call: Invocation, result: Tensor) -> Tensor:
    out = call.arguments.get("out")
    return result if out is None else out.resize_(result.shape).copy_(result)


def _product_with_out_dtype(call: Invocation) -> Any:
    arguments = {name: value for name, value in call.arguments.items() if name != "out"}
    if (dtype := arguments.pop("out_dtype", None)) is None:
        return NotImplemented
    *_, left, right = tensors_in(arguments.values())
    if left.dtype != right.dtype:
        raise RuntimeError("input dtypes must be the same")
    if dtype != left.dtype and not (dtype == torch.float32 and left.dtype in HALVES):
        raise RuntimeError("out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs")
    scales = {name: arguments.pop(name) for name in ("alpha", "beta") if name in arguments}
    result = call.func.overloadpacket.default(*map(widen, arguments.values()), **scales)
    return _into_out(call, result.to(dtype))


def _half_to_float(call: Invocation) -> Any:
    if not (call.arguments["half_to_float"] and call.arguments["self"].dtype == torch.float16):
        return NotImplemented
    return in_float32(call.replacing(half_to_float=False), torch.float32)


def _softmax_backward(call: Invocation) -> Any:
    half = call.arguments["input_dtype"]
    return in_float32(call, half) if half in HALVES else NotImplemented


def _through(carrier: torch.dtype, *lacking: torch.dtype) -> Kernel:
    """Make a kernel that computes in `carrier`, a dtype that holds the `lacking` ones exactly."""

    def kernel(call: Invocation) -> Any:
        dtype = tensors_in(call.arguments.values())[0].dtype
        if dtype not in lacking or call.operator.written:
            return NotImplemented
        carried = {
            name: value.to(carrier)
            for name, value in call.arguments.items()
            if getattr(value, "dtype", None) == dtype and name not in ("index", "indices")
        }
        result = call.replacing(**carried).run()
        return result.to(dtype) if getattr(result, "dtype", None) == carrier else result

    return kernel


def _boolean_median(call: Invocation) -> Any:
    return NotImplemented if "dim" in call.arguments else _through(torch.uint8, torch.bool)(call)


def _boolean_trace(call: Invocation) -> Any:
    matrix = call.arguments["self"]
    return (
        call.replacing(self=matrix.long()).run() if matrix.dtype == torch.bool else NotImplemented
    )


def _threshold(call: Invocation) -> Any:
    """CUDA rounds the threshold to the tensor's dtype before it compares."""
    if (dtype := call.arguments["self"].dtype) not in HALVES:
        return NotImplemented
    rounded = torch.tensor(call.arguments["threshold"], dtype=torch.float64).to(dtype).item()
    return call.replacing(threshold=rounded).run()


def _complex_nansum(call: Invocation) -> Any:
    values = call.arguments["self"]
    if not values.is_complex() or call.operator.written:
        return NotImplemented
    options = {name: value for name, value in call.arguments.items() if name != "self"}
    wide = widen(values)
    total = torch.ops.aten.sum.dim_IntList(
        wide.masked_fill(wide.isnan(), 0), **{"dim": None} | options
    )
    return total.to(options.get("dtype") or values.dtype)


def _half_fft(call: Invocation) -> Any:
    is_widened = STATE.call is not None and STATE.call.function is HALF_FFT
    if not is_widened and common_half(call) != torch.float16:
        return NotImplemented
    sizes = [call.arguments["self"].size(axis) for axis in call.arguments["dim"]]
    sizes[-1] = call.arguments.get("last_dim_size", sizes[-1])
    if any(size & (size - 1) for size in sizes):
        raise RuntimeError(
            "cuFFT only supports dimensions whose sizes are powers of two when computing in half "
            f"precision, but got a signal size of{sizes}"
        )
    return NotImplemented if is_widened else in_float32(call, torch.float16)


def _integer_division(call: Invocation) -> Any:
    """A GPU does not trap on a zero divisor. The result there is unspecified, and here it is -1."""
    dividend, divisor = call.arguments["self"], call.arguments["other"]
    is_true_division = call.operator.base_name == "div" and not call.arguments.get("rounding_mode")
    if is_true_division or torch.result_type(dividend, divisor) not in INTEGERS:
        return NotImplemented
    if not (is_zero := torch.as_tensor(divisor == 0)).any():
        return NotImplemented
    result = call.replacing(other=divisor + (divisor == 0)).run()
    return result.copy_(torch.where(is_zero, -1, result.long()))


def _saturating_cast(call: Invocation) -> Any:
    """CUDA clamps a float that is too large for int32 or int64, and turns NaN into int32's 0."""
    source, dtype = call.arguments["self"], call.arguments.get("dtype")
    if dtype not in (torch.int32, torch.int64) or not source.is_floating_point():
        return NotImplemented
    if not is_on_device(source) or source.dtype in FLOAT8:
        return NotImplemented
    largest = torch.iinfo(dtype).max
    result = call.run().masked_fill_(widen(source) >= float(largest + 1), largest)
    return result.masked_fill_(source.isnan(), 0) if dtype == torch.int32 else result


def _batch_norm_stats(call: Invocation) -> Any:
    values = widen(call.arguments["input"])
    variance, mean = torch.var_mean(values, [0, *range(2, values.dim())], correction=0)
    return mean, (variance + call.arguments["eps"]).rsqrt()


def _batch_norm_elemt(call: Invocation) -> Any:
    source, weight, bias, mean, invstd = (
        call.arguments[name] for name in ("input", "weight", "bias", "mean", "invstd")
    )
    result = (widen(source).movedim(1, -1) - mean) * invstd
    result = result * (1 if weight is None else weight) + (0 if bias is None else bias)
    return _into_out(call, result.movedim(-1, 1).to(source.dtype))


KERNELS: dict[str, Kernel] = {
    "mm bmm addmm baddbmm": _product_with_out_dtype,
    "_softmax _log_softmax": _half_to_float,
    "_softmax_backward_data _log_softmax_backward_data": _softmax_backward,
    "histc max_unpool2d max_unpool3d": _through(torch.float64, *INTEGERS),
    "median nanmedian": _boolean_median,
    "abs": _through(torch.uint8, torch.bool),
    "trace": _boolean_trace,
    "flip rot90 gather scatter isin count_nonzero": _through(torch.float32, *FLOAT8),
    "channel_shuffle pixel_shuffle pixel_unshuffle": _through(torch.float32, *FLOAT8),
    "threshold threshold_backward": _threshold,
    "nansum": _complex_nansum,
    "_fft_r2c _fft_c2c _fft_c2r": _half_fft,
    "div floor_divide remainder fmod": _integer_division,
    "_to_copy": _saturating_cast,
    "batch_norm_stats": _batch_norm_stats,
    "batch_norm_elemt": _batch_norm_elemt,
}
