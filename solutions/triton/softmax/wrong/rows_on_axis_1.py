# expect: bad-launch
"""Axis 1 of a grid holds at most 65,535 programs."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x_ptr, out_ptr, cols, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(1) * cols + columns
    inside = columns < cols
    # Minus infinity never wins the maximum, and its exponential adds nothing to the sum.
    row = tl.load(x_ptr + offsets, mask=inside, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out_ptr + offsets, weights / tl.sum(weights, axis=0), mask=inside)


def softmax(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    block = triton.next_power_of_2(cols)
    softmax_kernel[(1, rows)](x, out, cols, BLOCK=block, num_warps=max(4, block // 512))
    return out
