"""Floating-point operations of the matmul-like operators, with a multiply-add counted as two.

The conventions are those of `torch.utils.flop_counter`, which is not used because it imports
Triton and has no formulas for matrix-vector products or for the CPU's attention.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

Formula = Callable[[dict[str, Any], Any], int]


def _product(left: str, right: str) -> Formula:
    def formula(arguments: dict[str, Any], result: Any) -> int:
        columns = arguments[right].shape[-1] if arguments[right].dim() > 1 else 1
        return 2 * arguments[left].numel() * columns

    return formula


def _one_convolution(arguments: dict[str, Any], output: Tensor) -> int:
    swept = arguments["input"] if arguments["transposed"] else output
    return 2 * swept.numel() * arguments["weight"].shape[1:].numel()


def _convolution_backward(arguments: dict[str, Any], result: Any) -> int:
    return sum(arguments["output_mask"][:2]) * _one_convolution(arguments, arguments["grad_output"])


def _attention(over_keys: int, over_values: int) -> Formula:
    """Attention is so many products as wide as a key, and so many as wide as a value."""

    def formula(arguments: dict[str, Any], result: Any) -> int:
        query, key, value = arguments["query"], arguments["key"], arguments["value"]
        scores = query.shape[:-1].numel() * key.shape[-2]
        return 2 * scores * (over_keys * key.shape[-1] + over_values * value.shape[-1])

    return formula


ATTENTION_FORWARD = _attention(1, 1)
ATTENTION_BACKWARD = _attention(3, 2)
_FUSED = [
    f"_scaled_dot_product_{name}"
    for name in ("flash_attention_for_cpu", "flash_attention", "efficient_attention")
]

FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(["mm", "bmm", "_int_mm", "_scaled_mm"], _product("self", "mat2")),
    **dict.fromkeys(["addmm", "addmm_", "_addmm_activation"], _product("mat1", "mat2")),
    **dict.fromkeys(["baddbmm", "baddbmm_", "addbmm", "addbmm_"], _product("batch1", "batch2")),
    **dict.fromkeys(["addmv", "addmv_"], _product("mat", "vec")),
    **dict.fromkeys(["convolution", "_convolution"], _one_convolution),
    "mv": _product("self", "vec"),
    "dot": _product("self", "tensor"),
    "vdot": _product("self", "other"),
    "convolution_backward": _convolution_backward,
    **dict.fromkeys(_FUSED, ATTENTION_FORWARD),
    **{f"{name}_backward": ATTENTION_BACKWARD for name in _FUSED},
}
