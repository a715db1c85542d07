# expect: float64
"""Adds Gumbel noise to float32 logits. The noise is widened to float64 for no
benefit, so both logarithms and the sum run in double precision."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def perturb(logit_ptr, uniform_ptr, out_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    logit = tl.load(logit_ptr + i, mask=i < n, other=0.0)
    u = tl.load(uniform_ptr + i, mask=i < n, other=0.5).to(tl.float64)  # <- here
    noisy = logit - tl.log(-tl.log(u))  # <- here
    tl.store(out_ptr + i, noisy.to(tl.float32), mask=i < n)


@triton.jit
def perturb_fixed(logit_ptr, uniform_ptr, out_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    logit = tl.load(logit_ptr + i, mask=i < n, other=0.0)
    u = tl.load(uniform_ptr + i, mask=i < n, other=0.5)
    noisy = logit - tl.log(-tl.log(u))
    tl.store(out_ptr + i, noisy, mask=i < n)


if __name__ == "__main__":
    torch.manual_seed(11)
    logits = torch.randn(6, 5001).cuda()
    uniform = torch.rand(6, 5001).clamp(0.001, 0.999).cuda()
    out = torch.empty_like(logits)
    n = logits.numel()
    kernel = perturb_fixed if "--fixed" in sys.argv else perturb
    kernel[(triton.cdiv(n, 1024),)](logits, uniform, out, n, BLOCK=1024)
    if not torch.allclose(out, logits - torch.log(-torch.log(uniform)), atol=1e-3):
        sys.exit("result differs from torch")
    print("ok")
