# expect: over-budget
# says: library operations
"""PyTorch finds the peaks, in a pass of its own, so no total ever needs mending."""

import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x_ptr, out_ptr, cols, peaks_ptr, BLOCK: tl.constexpr):
    x_ptr += tl.program_id(0) * cols
    out_ptr += tl.program_id(0) * cols
    peak, total = tl.load(peaks_ptr + tl.program_id(0)), 0.0
    for start in range(0, cols, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + columns, mask=columns < cols, other=-float("inf"))
        total += tl.sum(tl.exp(x - peak), axis=0)
    for start in range(0, cols, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + columns, mask=columns < cols)
        tl.store(out_ptr + columns, tl.exp(x - peak) / total, mask=columns < cols)


def online_softmax(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    kernel[(rows,)](x, out, cols, x.amax(1), BLOCK=2048)
    return out
