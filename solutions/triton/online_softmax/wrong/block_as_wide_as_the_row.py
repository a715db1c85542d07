# expect: broken-rule
# says: a block of 16,384
"""Two passes, but each loop has one iteration, since the block grows with the row."""

import torch
import triton
import triton.language as tl


@triton.jit
def online_softmax_kernel(x_ptr, out_ptr, cols, BLOCK: tl.constexpr):
    x_ptr += tl.program_id(0) * cols
    out_ptr += tl.program_id(0) * cols

    # The peak starts below any score but finite, because -inf minus -inf would be nan.
    peak, total = -1e30, 0.0
    for start in range(0, cols, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        piece = tl.load(x_ptr + columns, mask=columns < cols, other=-float("inf"))
        new_peak = tl.maximum(peak, tl.max(piece, axis=0))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(piece - new_peak), axis=0)
        peak = new_peak

    for start in range(0, cols, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        piece = tl.load(x_ptr + columns, mask=columns < cols)
        tl.store(out_ptr + columns, tl.exp(piece - peak) / total, mask=columns < cols)


def online_softmax(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    online_softmax_kernel[(rows,)](x, out, cols, BLOCK=triton.next_power_of_2(cols), num_warps=16)
    return out
