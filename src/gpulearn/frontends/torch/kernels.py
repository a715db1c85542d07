"""Runs an operator with the CPU's kernels so that it gives what CUDA's kernel would."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gpulearn.frontends.failures import unsupported
from gpulearn.frontends.torch import (
    accumulation,
    attention_kernels,
    refusals,
    substitutes,
    widening,
)
from gpulearn.frontends.torch.residence import tensors_in
from gpulearn.frontends.torch.schemas import Invocation
from gpulearn.frontends.torch.widening import Kernel, in_float32, widened

WIDENED = """
    mm bmm addmm baddbmm mv addmv dot vdot _addmm_activation convolution _convolution
    convolution_backward native_group_norm native_group_norm_backward _softmax _log_softmax
    nll_loss_forward nll_loss2d_forward avg_pool3d avg_pool3d_backward _adaptive_avg_pool3d
    max_pool2d_with_indices_backward col2im embedding_dense_backward _embedding_bag_backward
    _embedding_bag_dense_backward prod trace multi_margin_loss multi_margin_loss_backward
    multilabel_margin_loss_forward multilabel_margin_loss_backward _pdist_backward logit_backward
    _upsample_bilinear2d_aa _upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa
    _upsample_bicubic2d_aa_backward _native_multi_head_attention _transformer_encoder_layer_fwd
    clamp clamp_min clamp_max _foreach_add _foreach_sub _foreach_mul _foreach_div
    rrelu_with_noise
"""
BATCH_NORMS = """
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
    _batch_norm_with_update _batch_norm_no_update
"""
# The CPU has no complex32 kernels for these.
COMPLEX_HALF = """
    acos acosh angle asin asinh atan atanh cos cosh div equal exp eye lerp linalg_vector_norm log
    logaddexp logsumexp pow prod rsqrt sigmoid sin sinh sqrt sum tan tanh flip gather
    scatter isin channel_shuffle pixel_shuffle pixel_unshuffle dist rot90 ldexp
"""
STATISTICS = ("mean", "rstd", "save_mean", "save_invstd", "logsumexp")  # always float32


def _complex_half(call: Invocation) -> Any:
    dtypes = [tensor.dtype for tensor in tensors_in(call.arguments.values())]
    is_complex_half = torch.complex32 in (*dtypes, call.arguments.get("dtype"))
    return widened()(call) if is_complex_half else NotImplemented


def _batch_norm_backward(call: Invocation) -> Any:
    """The parameters may be in float32 beside a half-precision input, and their gradients too."""
    half, weight = call.arguments["input"].dtype, call.arguments["weight"]
    if half not in widening.HALVES:
        return NotImplemented
    return in_float32(call, half, kept=() if getattr(weight, "dtype", None) == half else (1, 2))


def _batch_norm(call: Invocation) -> Any:
    half = call.arguments["input"].dtype
    if any(tensor.dtype in widening.HALVES for tensor in tensors_in(call.arguments.values())):
        return in_float32(call, half, kept=(1, 2)) if half != torch.float64 else NotImplemented
    return NotImplemented


def _table(*entries: tuple[str, Kernel]) -> dict[str, list[Kernel]]:
    table: dict[str, list[Kernel]] = {}
    for names, kernel in entries:
        for name in names.split():
            table.setdefault(name, []).append(kernel)
    return table


# By operator, the kernels to try in turn.
KERNELS = _table(
    *substitutes.KERNELS.items(),
    *attention_kernels.KERNELS.items(),
    (WIDENED, widened()),
    (COMPLEX_HALF, _complex_half),
    ("add sub rsub mul div", widening.arithmetic),
    ("native_layer_norm", widened(kept=(1, 2))),
    ("native_layer_norm_backward", widened(ignored=STATISTICS)),
    (BATCH_NORMS, _batch_norm),
    ("native_batch_norm_backward batch_norm_backward", _batch_norm_backward),
    ("_scaled_dot_product_flash_attention_for_cpu", widened(kept=(1,), ignored=("attn_mask",))),
    (
        "_scaled_dot_product_flash_attention_for_cpu_backward",
        widened(ignored=("attn_mask", *STATISTICS)),
    ),
    ("scatter_add scatter_reduce", accumulation.scatter_add),
    ("index_add", accumulation.index_add),
    ("index_put _index_put_impl _unsafe_index_put", accumulation.index_put),
    ("cumsum", accumulation.scan(torch.add)),
    ("cumprod", accumulation.scan(torch.mul)),
    ("_logcumsumexp logcumsumexp", accumulation.scan(torch.logaddexp)),
)


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized


def run(call: Invocation) -> Any:
    refusals.check(call)
    kernels = KERNELS.get(call.operator.base_name, ())
    if kernels and all(map(_is_dense, tensors_in(call.arguments.values()))):
        for kernel in kernels:
            if (result := kernel(call)) is not NotImplemented:
                return result
    try:
        return call.run()
    except NotImplementedError as error:
        if call.func.namespace == "aten" and "from the 'CPU' backend" in str(error):
            raise unsupported(f"{call.func.name()}, which PyTorch has only for CUDA") from None
        raise
