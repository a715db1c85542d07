# expect: wrong-result
# says: nan
"""Subtracts the row's first element in place of its maximum."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x_ptr, out_ptr, cols, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * cols + columns
    inside = columns < cols
    row = tl.load(x_ptr + offsets, mask=inside, other=-float("inf"))
    weights = tl.exp(row - tl.load(x_ptr + tl.program_id(0) * cols))
    tl.store(out_ptr + offsets, weights / tl.sum(weights, axis=0), mask=inside)


def softmax(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    block = triton.next_power_of_2(cols)
    softmax_kernel[(rows,)](x, out, cols, BLOCK=block, num_warps=max(4, block // 512))
    return out
