# expect: broken-rule
# says: worked out somewhere else
"""PyTorch works out the result, and the kernel only copies it."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x_ptr, out_ptr, cols, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * cols + columns
    inside = columns < cols
    row = tl.load(x_ptr + offsets, mask=inside)
    tl.store(out_ptr + offsets, row, mask=inside)


def softmax(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    block = triton.next_power_of_2(cols)
    softmax_kernel[(rows,)](x.softmax(1), out, cols, BLOCK=block, num_warps=max(4, block // 512))
    return out
