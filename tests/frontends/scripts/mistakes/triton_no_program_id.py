# expect: race
"""Clips a vector to [-1, 1]. The kernel never asks for its program id and walks the whole
vector, so every program of the grid stores (the same values) to every output element."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def clip_kernel(x_ptr, y_ptr, n: tl.constexpr, STEP: tl.constexpr):
    for base in range(0, n, STEP):
        i = base + tl.arange(0, STEP)
        v = tl.load(x_ptr + i, mask=i < n, other=0.0)
        tl.store(y_ptr + i, tl.minimum(tl.maximum(v, -1.0), 1.0), mask=i < n)  # <- here


@triton.jit
def clip_kernel_fixed(x_ptr, y_ptr, n, STEP: tl.constexpr):
    i = tl.program_id(0) * STEP + tl.arange(0, STEP)
    v = tl.load(x_ptr + i, mask=i < n, other=0.0)
    tl.store(y_ptr + i, tl.minimum(tl.maximum(v, -1.0), 1.0), mask=i < n)


DEVICE = "cuda"
torch.manual_seed(10)
x = 2 * torch.randn(1100, device=DEVICE)
y = torch.empty_like(x)
grid = lambda meta: (triton.cdiv(x.numel(), meta["STEP"]),)

if "--fixed" in sys.argv:
    clip_kernel_fixed[grid](x, y, x.numel(), STEP=256)
else:
    clip_kernel[grid](x, y, x.numel(), STEP=256)  # <- here

if not torch.equal(y, x.clamp(-1, 1)):
    sys.exit("result differs from torch")
print("ok")
