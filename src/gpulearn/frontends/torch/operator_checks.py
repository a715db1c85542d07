"""Raises CUDA's errors for the operators, dtypes and arguments that only the CPU accepts.

The tables come from running PyTorch's OpInfo samples on a GPU (tests/support/operator_record.py).
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from gpulearn.frontends.torch.placement import is_on_device, tensors_in
from gpulearn.frontends.torch.precision import HALVES
from gpulearn.frontends.torch.schemas import Invocation, is_written_for_the_cpu_only

TYPE_NAMES = {
    torch.bool: "Bool",
    torch.uint8: "Byte",
    torch.int8: "Char",
    torch.int16: "Short",
    torch.int32: "Int",
    torch.int64: "Long",
    torch.float8_e4m3fn: "Float8_e4m3fn",
    torch.float8_e5m2: "Float8_e5m2",
    torch.float16: "Half",
    torch.bfloat16: "BFloat16",
    torch.float32: "Float",
    torch.float64: "Double",
    torch.complex32: "ComplexHalf",
    torch.complex64: "ComplexFloat",
    torch.complex128: "ComplexDouble",
}
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
COMPLEX = (torch.complex32, torch.complex64, torch.complex128)
NOT_FLOATS = (torch.bool, *INTEGERS, *FLOAT8, *COMPLEX)
NOT_IN_CUBLAS = (torch.bool, *INTEGERS, *FLOAT8, torch.complex32)

# For each operator, the kernel that CUDA's error names, and the dtypes that it lacks.
MISSING: dict[str, tuple[str, tuple[torch.dtype, ...]]] = {
    **dict.fromkeys(["mm", "addmm", "addbmm"], ("addmm_cuda", NOT_IN_CUBLAS)),
    **dict.fromkeys(["bmm", "baddbmm", "_trilinear"], ("baddbmm_cuda", NOT_IN_CUBLAS)),
    **dict.fromkeys(["mv", "addmv"], ("addmv_impl_cuda", NOT_IN_CUBLAS)),
    **dict.fromkeys(["dot", "vdot"], ("dot", NOT_IN_CUBLAS)),
    **dict.fromkeys(["abs", "linalg_vector_norm"], ("abs_cuda", FLOAT8)),
    **dict.fromkeys(["std", "var"], ("std_cuda", FLOAT8)),
    "addcmul": ("addcmul_cuda", (torch.complex32,)),
    "all": ("and_cuda", (*FLOAT8, torch.complex32)),
    "any": ("or_cuda", (*FLOAT8, torch.complex32)),
    "angle": ("angle_cuda", HALVES),
    "avg_pool2d": ("avg_pool2d_out_cuda_frame", INTEGERS),
    "avg_pool3d": ("avg_pool3d_out_cuda", INTEGERS),
    "_embedding_bag": ("embedding_bag_cuda", NOT_FLOATS),
    "_embedding_bag_forward_only": ("embedding_bag_cuda", NOT_FLOATS),
    "_embedding_bag_per_sample_weights_backward": (
        "_embedding_bag_per_sample_weights_backward_cuda",
        (torch.bfloat16,),
    ),
    "embedding_renorm": ("embedding_renorm_cuda_", NOT_FLOATS),
    "histc": ("histc", (torch.bfloat16,)),
    "igamma": ("igamma_cuda", HALVES),
    "igammac": ("igammac_cuda", HALVES),
    "index_reduce": ("index_reduce", (torch.bool, *FLOAT8, *COMPLEX)),
    "max_pool2d_with_indices": ("max_pool2d_with_indices_out_cuda_frame", INTEGERS),
    "max_pool3d_with_indices": ("max_pool3d_with_indices_out_frame", INTEGERS),
    "mul": ("mul_cuda", FLOAT8),
    "native_dropout_backward": ("masked_scale", NOT_FLOATS),
    "reciprocal": ("reciprocal_cuda", (torch.complex32,)),
    "roll": ("roll_cuda", FLOAT8),
    "upsample_bicubic2d": ("upsample_bicubic2d_out_frame", INTEGERS),
    "upsample_bilinear2d": ("upsample_bilinear2d_out_frame", INTEGERS),
    "_upsample_bilinear2d_aa": ("upsample_bilinear2d_out_frame", INTEGERS),
}
if torch.__version__ >= "2.12":  # OpInfo lists these for CUDA in later releases than the record's
    del MISSING["angle"], MISSING["_embedding_bag_per_sample_weights_backward"]
CPU_ONLY = frozenset(
    [
        "histogram",
        "_histogramdd_bin_edges",
        "_histogramdd_from_bin_cts",
        "_histogramdd_from_bin_tensors",
        "_sparse_mm_reduce_impl",
        "to_mkldnn",
    ]
)


def _not_implemented(kernel: str, dtype: torch.dtype) -> Exception:
    return NotImplementedError(f"\"{kernel}\" not implemented for '{TYPE_NAMES[dtype]}'")


def _convolution(call: Invocation) -> None:
    source, weight = call.arguments["input"].dtype, call.arguments["weight"].dtype
    if source != weight and {source, weight} <= TYPE_NAMES.keys():
        raise RuntimeError(
            f"Input type (torch.cuda.{TYPE_NAMES[source]}Tensor) and weight type "
            f"(torch.cuda.{TYPE_NAMES[weight]}Tensor) should be the same"
        )
    if source in (torch.int16, torch.int64):
        raise RuntimeError(
            f"getCudnnDataTypeFromScalarType() not supported for {TYPE_NAMES[source]}"
        )
    if source in INTEGERS:
        raise RuntimeError("GET was unable to find an engine to execute this computation")


def _normalization(call: Invocation) -> None:
    source, *parameters = (tensor.dtype for tensor in tensors_in(call.arguments.values()))
    for dtype in parameters:
        if dtype != source and {dtype, source} <= TYPE_NAMES.keys():
            raise RuntimeError(
                f"expected scalar type {TYPE_NAMES[source]} but found {TYPE_NAMES[dtype]}"
            )


def _int_mm(call: Invocation) -> None:
    left, right = call.arguments["self"], call.arguments["mat2"]
    if left.dim() == right.dim() == 2:
        if left.size(0) <= 16:
            raise RuntimeError(f"self.size(0) needs to be greater than 16, but got {left.size(0)}")
        for name, size in (("self", left.size(1)), ("mat2", right.size(1))):
            if size == 0 or size % 8:
                raise RuntimeError(
                    f"{name}.size(1) needs to be greater than 0 and a multiple of 8, but got {size}"
                )


def _histc(call: Invocation) -> None:
    if call.arguments["self"].dtype == torch.float16:
        raise RuntimeError("HalfTensor is not supported")


def _scatter_reduce(call: Invocation) -> None:
    dtype, reduction = call.arguments["self"].dtype, call.arguments["reduce"]
    if reduction != "sum" and dtype in (torch.bool, *COMPLEX):
        raise _not_implemented("cuda_scatter_gather_base_kernel_func", dtype)


def _scalar_tensor(call: Invocation) -> None:
    """Check that the value fits the dtype.

    The CPU's fill of a single element skips the range check, and so `torch.where` does.
    """
    if (dtype := call.arguments.get("dtype")) in HALVES:
        torch.empty(2, dtype=dtype).fill_(call.arguments["s"])


def _packing(call: Invocation) -> None:
    lengths: Tensor = call.arguments["lengths"]
    if is_on_device(lengths):
        raise RuntimeError(
            "'lengths' argument should be a 1D CPU int64 tensor, but got "
            f"{lengths.dim()}D cuda:0 {TYPE_NAMES[lengths.dtype]} tensor"
        )


CHECKS: dict[str, Callable[[Invocation], None]] = {
    "convolution": _convolution,
    "histc": _histc,
    "_int_mm": _int_mm,
    "native_group_norm": _normalization,
    "native_layer_norm": _normalization,
    "_pack_padded_sequence": _packing,
    "scalar_tensor": _scalar_tensor,
    "scatter_reduce": _scatter_reduce,
}


def check(call: Invocation) -> None:
    """Raise the error that CUDA would, if it has no kernel for this call."""
    name = call.operator.base_name
    if name in CPU_ONLY or is_written_for_the_cpu_only(call.func):
        raise NotImplementedError(
            f"Could not run '{call.func.name()}' with arguments from the 'CUDA' backend. "
            "This operator is only available for the CPU backend."
        )
    if name in MISSING:
        kernel, dtypes = MISSING[name]
        tensors = tensors_in(call.arguments.values())
        operands = tensors if name in ("mul", "addcmul") else tensors[:1]
        # An empty operand starts no kernel, and a sparse one has kernels of its own.
        is_launched = all(t.layout == torch.strided and t.numel() for t in tensors[:3])
        if is_launched and tensors[0].dtype in dtypes and len({t.dtype for t in operands}) == 1:
            raise _not_implemented(kernel, tensors[0].dtype)
    if name in CHECKS:
        CHECKS[name](call)
