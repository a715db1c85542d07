# expect: uninitialized-read
"""Scales a vector, then applies ReLU in a second launch. The first launch has a hard-coded
grid that covers only part of the vector, so the second reads values nobody wrote."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def scale_kernel(src, dst, factor, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + i, tl.load(src + i, mask=i < n) * factor, mask=i < n)


@triton.jit
def relu_kernel(src, dst, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(src + i, mask=i < n, other=0.0)  # <- here
    tl.store(dst + i, tl.maximum(v, 0.0), mask=i < n)


def scaled_relu(x, factor):
    n = x.numel()
    scaled = torch.empty_like(x)  # <- here
    y = torch.empty_like(x)
    scale_kernel[(8,)](x, scaled, factor, n, BLOCK=256)  # <- here
    relu_kernel[(triton.cdiv(n, 256),)](scaled, y, n, BLOCK=256)
    return y


def scaled_relu_fixed(x, factor):
    n = x.numel()
    scaled = torch.empty_like(x)
    y = torch.empty_like(x)
    grid = lambda meta: (triton.cdiv(n, meta["BLOCK"]),)
    scale_kernel[grid](x, scaled, factor, n, BLOCK=256)
    relu_kernel[grid](scaled, y, n, BLOCK=256)
    return y


if __name__ == "__main__":
    torch.manual_seed(5)
    x = torch.randn(3000, device="cuda:0")
    run = scaled_relu_fixed if "--fixed" in sys.argv else scaled_relu
    if not torch.allclose(run(x, 1.5), torch.relu(x * 1.5)):
        sys.exit("result differs from torch")
    print("ok")
