# expect: wrong-result
"""Clamps z for the sake of erf, and then multiplies by the clamped value too."""

import torch
import triton
import triton.language as tl


@triton.jit
def bias_gelu_kernel(x_ptr, bias_ptr, out_ptr, cols, BLOCK: tl.constexpr):
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * cols + columns
    inside = columns < cols
    x = tl.load(x_ptr + offsets, mask=inside).to(tl.float32)
    bias = tl.load(bias_ptr + columns, mask=inside).to(tl.float32)
    z = tl.clamp(x + bias, -10.0, 10.0)
    out = 0.5 * z * (1 + tl.erf(z * 0.70710678))  # 1 / sqrt(2)
    tl.store(out_ptr + offsets, out.to(tl.float16), mask=inside)


def bias_gelu(x, bias):
    rows, cols = x.shape
    out = torch.empty_like(x)
    bias_gelu_kernel[(rows, triton.cdiv(cols, 2048))](x, bias, out, cols, BLOCK=2048)
    return out
