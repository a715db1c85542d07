# expect: endless-loop
"""Adds the two halves of a vector: the first program of each pair stores, the second waits and adds.
The second claims the slot with atomic_xchg, which wipes the DONE mark it then waits for."""

import sys

import torch
import triton
import triton.language as tl

FREE = tl.constexpr(0)
BUSY = tl.constexpr(1)
DONE = tl.constexpr(2)


@triton.jit
def fold_kernel(x_ptr, out_ptr, state_ptr, half, BLOCK: tl.constexpr):
    tile = tl.program_id(0)
    i = tile * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x_ptr + tl.program_id(1) * half + i, mask=i < half, other=0.0)
    if tl.atomic_xchg(state_ptr + tile, BUSY) == FREE:  # <- here
        tl.store(out_ptr + i, v, mask=i < half)
        tl.debug_barrier()
        tl.atomic_xchg(state_ptr + tile, DONE)
    else:
        while tl.atomic_xchg(state_ptr + tile, BUSY) != DONE:  # <- here
            pass  # <- here
        first = tl.load(out_ptr + i, mask=i < half, other=0.0)
        tl.store(out_ptr + i, first + v, mask=i < half)


@triton.jit
def fold_kernel_fixed(x_ptr, out_ptr, half, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    low = tl.load(x_ptr + i, mask=i < half, other=0.0)
    high = tl.load(x_ptr + half + i, mask=i < half, other=0.0)
    tl.store(out_ptr + i, low + high, mask=i < half)


if __name__ == "__main__":
    torch.manual_seed(13)
    half = 800
    tiles = triton.cdiv(half, 128)
    x = torch.randn(2 * half, device="cuda")
    out = torch.empty(half, device="cuda")
    if "--fixed" in sys.argv:
        fold_kernel_fixed[(tiles,)](x, out, half, BLOCK=128)
    else:
        state = torch.zeros(tiles, dtype=torch.int32, device="cuda")
        fold_kernel[(tiles, 2)](x, out, state, half, BLOCK=128)
    if not torch.allclose(out, x[:half] + x[half:]):
        sys.exit("result differs from torch")
    print("ok")
