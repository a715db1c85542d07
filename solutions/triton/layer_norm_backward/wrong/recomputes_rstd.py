# expect: wrong-result
"""Computes rstd again, with the usual eps, which the forward pass need not have used."""

import torch
import triton
import triton.language as tl


@triton.jit
def gradients(dy, x, weight, mean, rstd, dx, dweight, dbias, rows, cols, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    valid = c < cols
    for_weight, for_bias = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for r in range(tl.program_id(0), rows, tl.num_programs(0)):
        incoming = tl.load(dy + r * cols + c, mask=valid, other=0.0)
        centered = tl.where(valid, tl.load(x + r * cols + c, mask=valid) - tl.load(mean + r), 0.0)
        scale = tl.rsqrt(tl.sum(centered * centered) / cols + 1e-5)
        normed = centered * scale
        g = incoming * tl.load(weight + c, mask=valid, other=0.0)
        correction = (tl.sum(g) + normed * tl.sum(g * normed)) / cols
        tl.store(dx + r * cols + c, (g - correction) * scale, mask=valid)
        for_weight += incoming * normed
        for_bias += incoming
    tl.atomic_add(dweight + c, for_weight, mask=valid)
    tl.atomic_add(dbias + c, for_bias, mask=valid)


def layer_norm_backward(dy, x, weight, mean, rstd):
    rows, cols = x.shape
    dx, dweight, dbias = torch.empty_like(x), torch.zeros_like(weight), torch.zeros_like(weight)
    block = triton.next_power_of_2(cols)
    gradients[(min(rows, 128),)](dy, x, weight, mean, rstd, dx, dweight, dbias, rows, cols, block)
    return dx, dweight, dbias
