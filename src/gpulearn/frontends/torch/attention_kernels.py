"""CUDA's fused attention operators, which ring attention calls directly for the log-sum-exp."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gpulearn.frontends.torch.schemas import Invocation
from gpulearn.frontends.torch.widening import Kernel, widen

FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
LOGSUMEXP_ALIGNMENT = 32  # of the memory-efficient kernel's rows


def _inputs(call: Invocation) -> list[Tensor]:
    return [widen(call.arguments[name]) for name in ("query", "key", "value")]


def _options(call: Invocation) -> dict[str, Any]:
    bias = call.arguments.get("attn_bias")
    return {
        "dropout_p": 0.0,
        "is_causal": call.arguments.get("is_causal", False),
        "attn_mask": None if bias is None else widen(bias),
        "scale": call.arguments.get("scale"),
    }


def _is_covered(call: Invocation) -> bool:
    """The CPU's kernel has no dropout, and aligns a causal mask only for equal lengths."""
    query, key, value = (call.arguments[name] for name in ("query", "key", "value"))
    is_aligned = not call.arguments.get("is_causal") or query.size(-2) == key.size(-2)
    return is_aligned and not call.arguments.get("dropout_p") and key.shape == value.shape


def _forward(call: Invocation) -> Any:
    if not _is_covered(call):
        return NotImplemented
    query, key = call.arguments["query"], call.arguments["key"]
    output, logsumexp = FORWARD(*_inputs(call), **_options(call))
    output, seeds = output.to(query.dtype), [torch.zeros((), dtype=torch.int64) for _ in range(2)]
    if "efficient" in call.operator.name:
        padding = (0, -query.size(-2) % LOGSUMEXP_ALIGNMENT)
        return output, functional.pad(logsumexp, padding, value=torch.inf), *seeds
    lengths = query.size(-2), key.size(-2)
    return output, logsumexp.contiguous(), None, None, *lengths, *seeds, query.new_empty(0)


def _backward(call: Invocation) -> Any:
    wants_bias_gradient = any(call.arguments.get("grad_input_mask", ())[3:])
    if not _is_covered(call) or wants_bias_gradient:
        return NotImplemented
    query, gradient = call.arguments["query"], call.arguments[call.operator.parameters[0]]
    saved = widen(call.arguments["out"]), call.arguments["logsumexp"][..., : query.size(-2)]
    gradients = BACKWARD(widen(gradient), *_inputs(call), *saved, **_options(call))
    rounded = tuple(each.to(query.dtype) for each in gradients)
    return (*rounded, None) if "efficient" in call.operator.name else rounded


KERNELS: dict[str, Kernel] = {
    "_scaled_dot_product_flash_attention": _forward,
    "_scaled_dot_product_efficient_attention": _forward,
    "_scaled_dot_product_flash_attention_backward": _backward,
    "_scaled_dot_product_efficient_attention_backward": _backward,
}
