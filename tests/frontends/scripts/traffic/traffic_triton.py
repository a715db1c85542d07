"""Triton launches with known memory traffic; nsight.csv holds what an H200 counted."""

import torch
import triton
import triton.language as tl


@triton.jit
def t_add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@triton.jit
def t_take_column(x, out, rows, stride, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i * stride, i < rows), i < rows)


x = torch.rand(64_000).cuda()
out = torch.zeros(64_000).cuda()
t_add[(10,)](x, x, out, 10_000, BLOCK=1024)
t_take_column[(8,)](x, out, 1000, 50, BLOCK=128)
torch.cuda.synchronize()
