# expect: compile-error
"""Squared length of each 96-wide head vector. The head size is used directly as
the tl.arange extent, and it is not a power of two."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def sqnorm_kernel(x_ptr, out_ptr, HEAD: tl.constexpr):
    token = tl.program_id(0)
    d = tl.arange(0, HEAD)  # <- here
    v = tl.load(x_ptr + token * HEAD + d)
    tl.store(out_ptr + token, tl.sum(v * v, axis=0))


@triton.jit
def sqnorm_kernel_fixed(x_ptr, out_ptr, HEAD: tl.constexpr, PADDED: tl.constexpr):
    token = tl.program_id(0)
    d = tl.arange(0, PADDED)
    v = tl.load(x_ptr + token * HEAD + d, mask=d < HEAD, other=0.0)
    tl.store(out_ptr + token, tl.sum(v * v, axis=0))


torch.manual_seed(8)
tokens, head = 45, 96
x = torch.randn(tokens, head, device="cuda")
out = torch.empty(tokens, device="cuda")

if "--fixed" in sys.argv:
    sqnorm_kernel_fixed[(tokens,)](x, out, HEAD=head, PADDED=triton.next_power_of_2(head))
else:
    sqnorm_kernel[(tokens,)](x, out, HEAD=head)  # <- here

assert torch.allclose(out, (x * x).sum(dim=1), rtol=1e-4), "result differs from torch"
print("ok")
