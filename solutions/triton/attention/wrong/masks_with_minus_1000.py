# expect: wrong-result
"""Masked keys get a finite score before scaling, and real scores can be lower."""

import math

import torch
import triton
import triton.language as tl


@triton.jit
def attend_to_tile(
    q, k_ptr, v_ptr, start, length, scale, peak, total, blend,
    HEAD: tl.constexpr, STEP: tl.constexpr, RAGGED: tl.constexpr,
):  # fmt: skip
    """Take in STEP more keys. Only a RAGGED tile, which may pass the end, pays for masks."""
    keys = start + tl.arange(0, STEP)
    offsets = keys[:, None] * HEAD + tl.arange(0, HEAD)[None, :]
    if RAGGED:
        k = tl.load(k_ptr + offsets, mask=keys[:, None] < length, other=0.0)
        v = tl.load(v_ptr + offsets, mask=keys[:, None] < length, other=0.0)
        scores = tl.where(keys[None, :] < length, tl.dot(q, k.T), -1000.0)
    else:
        k, v = tl.load(k_ptr + offsets), tl.load(v_ptr + offsets)
        scores = tl.dot(q, k.T)

    new_peak = tl.maximum(peak, tl.max(scores, axis=1) * scale)
    mend = tl.exp2(peak - new_peak)
    weights = tl.exp2(scores * scale - new_peak[:, None])
    total = total * mend + tl.sum(weights, axis=1)
    blend = tl.dot(weights.to(tl.float16), v, blend * mend[:, None])
    return new_peak, total, blend


@triton.jit
def attention_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, length, scale,
    HEAD: tl.constexpr, TALL: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    # The heads lie one after another, so a head of any batch is found by one number.
    head_start = tl.program_id(1) * length * HEAD
    k_ptr += head_start
    v_ptr += head_start
    rows = tl.program_id(0) * TALL + tl.arange(0, TALL)
    offsets = head_start + rows[:, None] * HEAD + tl.arange(0, HEAD)[None, :]
    q = tl.load(q_ptr + offsets, mask=rows[:, None] < length, other=0.0)

    scale *= 1.44269504  # log2(e), so that exp2 can stand in for exp
    peak = tl.full((TALL,), -float("inf"), tl.float32)
    total = tl.zeros((TALL,), tl.float32)
    blend = tl.zeros((TALL, HEAD), tl.float32)
    whole = length // STEP * STEP  # the keys that fill whole tiles
    for start in range(0, whole, STEP):
        peak, total, blend = attend_to_tile(
            q, k_ptr, v_ptr, start, length, scale, peak, total, blend, HEAD, STEP, RAGGED=False
        )
    if whole < length:
        peak, total, blend = attend_to_tile(
            q, k_ptr, v_ptr, whole, length, scale, peak, total, blend, HEAD, STEP, RAGGED=True
        )
    out = blend / total[:, None]
    tl.store(out_ptr + offsets, out.to(tl.float16), mask=rows[:, None] < length)


def attention(q, k, v):
    batch, heads, length, head_size = q.shape
    out, scale = torch.empty_like(q), 1 / math.sqrt(head_size)

    def grid(config):  # axis 0 counts fastest, so programs that run together share a head in L2
        return (triton.cdiv(length, config["TALL"]), batch * heads)

    attention_kernel[grid](q, k, v, out, length, scale, HEAD=head_size, TALL=64, STEP=64)
    return out
