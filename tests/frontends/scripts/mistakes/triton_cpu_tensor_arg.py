# expect: bad-argument
"""Adds a bias to every row of a matrix. The output is allocated without a
device, so a CPU tensor is passed to the kernel."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def bias_kernel(x_ptr, bias_ptr, y_ptr, width, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + col
    x = tl.load(x_ptr + at, mask=col < width)
    bias = tl.load(bias_ptr + col, mask=col < width)
    tl.store(y_ptr + at, x + bias, mask=col < width)


def add_bias(x, bias):
    y = torch.empty(x.shape)  # <- here
    bias_kernel[(x.shape[0],)](x, bias, y, x.shape[1], BLOCK=128)  # <- here
    return y


def add_bias_fixed(x, bias):
    y = torch.empty(x.shape, device=x.device)
    bias_kernel[(x.shape[0],)](x, bias, y, x.shape[1], BLOCK=128)
    return y


if __name__ == "__main__":
    torch.manual_seed(7)
    x = torch.randn(21, 120, device="cuda")
    bias = torch.randn(120, device="cuda")
    y = add_bias_fixed(x, bias) if "--fixed" in sys.argv else add_bias(x, bias)
    if not torch.allclose(y.cpu(), (x + bias).cpu()):
        sys.exit("result differs from torch")
    print("ok")
