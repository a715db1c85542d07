# expect: over-budget
# says: sectors loaded
# numbers: right
"""The row is read once for the maximum, once for the sum and once for the result."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x_ptr, out_ptr, cols, BLOCK: tl.constexpr):
    start = tl.program_id(0) * cols
    peak, total = -float("inf"), 0.0
    for first in range(0, cols, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        part = tl.load(x_ptr + start + columns, mask=columns < cols, other=-float("inf"))
        peak = tl.maximum(peak, tl.max(part, axis=0))
    for first in range(0, cols, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        part = tl.load(x_ptr + start + columns, mask=columns < cols, other=-float("inf"))
        total += tl.sum(tl.exp(part - peak), axis=0)
    for first in range(0, cols, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        part = tl.load(x_ptr + start + columns, mask=columns < cols, other=0.0)
        tl.store(out_ptr + start + columns, tl.exp(part - peak) / total, mask=columns < cols)


def softmax(x):
    out = torch.empty_like(x)
    softmax_kernel[(x.shape[0],)](x, out, x.shape[1], BLOCK=256)
    return out
