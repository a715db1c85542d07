# expect: uninitialized-read
"""Row-wise log-sum-exp. The masked load gives no `other`, so the undefined
padding lanes take part in the max and the sum."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def logsumexp_rows(x_ptr, out_ptr, row_stride, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    col = tl.arange(0, BLOCK)
    v = tl.load(x_ptr + row * row_stride + col, mask=col < width)  # <- here
    peak = tl.max(v, axis=0)  # <- here
    mass = tl.sum(tl.exp(v - peak), axis=0)  # <- here
    tl.store(out_ptr + row, peak + tl.log(mass))


@triton.jit
def logsumexp_rows_fixed(x_ptr, out_ptr, row_stride, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    col = tl.arange(0, BLOCK)
    v = tl.load(x_ptr + row * row_stride + col, mask=col < width, other=float("-inf"))
    peak = tl.max(v, axis=0)
    mass = tl.sum(tl.exp(v - peak), axis=0)
    tl.store(out_ptr + row, peak + tl.log(mass))


def logsumexp(x, kernel):
    height, width = x.shape
    out = x.new_empty(height)
    kernel[(height,)](x, out, x.stride(0), width, BLOCK=triton.next_power_of_2(width))
    return out


if __name__ == "__main__":
    torch.manual_seed(3)
    scores = torch.randn(37, 200).to("cuda")
    got = logsumexp(scores, logsumexp_rows_fixed if "--fixed" in sys.argv else logsumexp_rows)
    torch.testing.assert_close(got, torch.logsumexp(scores, dim=1), atol=1e-4, rtol=1e-4)
    print("ok")
