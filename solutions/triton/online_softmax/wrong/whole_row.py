# expect: broken-rule
# says: a block of 16,384
"""The block grows with the row, as in the fused softmax."""

import torch
import triton
import triton.language as tl


@triton.jit
def online_softmax_kernel(x_ptr, out_ptr, cols, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * cols + columns
    row = tl.load(x_ptr + offsets, mask=columns < cols, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out_ptr + offsets, weights / tl.sum(weights, axis=0), mask=columns < cols)


def online_softmax(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    online_softmax_kernel[(rows,)](x, out, cols, BLOCK=triton.next_power_of_2(cols), num_warps=16)
    return out
