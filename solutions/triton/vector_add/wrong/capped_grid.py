# expect: wrong-result
"""The grid is capped, and the kernel has no loop to cover the rest."""

import torch
import triton
import triton.language as tl


@triton.jit
def triton_add_kernel(a_ptr, b_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    a = tl.load(a_ptr + offsets, mask=inside)
    b = tl.load(b_ptr + offsets, mask=inside)
    tl.store(out_ptr + offsets, a + b, mask=inside)


def triton_add(a, b):
    out = torch.empty_like(a)
    n, block = a.numel(), 1024  # 8 elements for each of 128 threads: two wide loads from each input
    triton_add_kernel[(min(triton.cdiv(n, block), 65_535),)](a, b, out, n, BLOCK=block)
    return out
