"""Short tiles, and an accumulator that is normalized in every iteration."""

import torch
import triton
import triton.language as tl


@triton.jit
def attention_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, length, scale,
    HEAD: tl.constexpr, TALL: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(1) * length * HEAD + tl.arange(0, HEAD)[None, :]
    rows = tl.program_id(0) * TALL + tl.arange(0, TALL)[:, None]
    q = tl.load(q_ptr + head + rows * HEAD, mask=rows < length, other=0.0)
    peak = tl.full((TALL,), -float("inf"), tl.float32)
    total = tl.zeros((TALL,), tl.float32)
    blend = tl.zeros((TALL, HEAD), tl.float32)
    for start in range(0, length, STEP):
        keys = start + tl.arange(0, STEP)
        offsets, inside = head + keys[:, None] * HEAD, keys[:, None] < length
        k = tl.load(k_ptr + offsets, mask=inside, other=0.0)
        v = tl.load(v_ptr + offsets, mask=inside, other=0.0)
        scores = tl.dot(q, k.T) * scale
        scores = tl.where(keys[None, :] < length, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        mend, weights = tl.exp(peak - new_peak), tl.exp(scores - new_peak[:, None])
        old_total = total * mend
        total = old_total + tl.sum(weights, axis=1)
        blend *= (old_total / total)[:, None]
        blend += tl.dot((weights / total[:, None]).to(tl.float16), v)
        peak = new_peak
    tl.store(out_ptr + head + rows * HEAD, blend, mask=rows < length)


def attention(q, k, v):
    batch, heads, length, size = q.shape
    out = torch.empty_like(q)
    grid = (triton.cdiv(length, 32), batch * heads)
    attention_kernel[grid](q, k, v, out, length, size**-0.5, HEAD=size, TALL=32, STEP=32)
    return out
