# expect: wrong-result
"""Hidden keys lose 500 from their scores, but scores may differ by 800."""

import torch
import triton
import triton.language as tl


@triton.jit
def causal_attention_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, length, scale,
    HEAD: tl.constexpr, TALL: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(1) * length * HEAD + tl.arange(0, HEAD)[None, :]
    rows = tl.program_id(0) * TALL + tl.arange(0, TALL)[:, None]
    q = tl.load(q_ptr + head + rows * HEAD, mask=rows < length, other=0.0)
    peak = tl.full((TALL,), -float("inf"), tl.float32)
    total = tl.zeros((TALL,), tl.float32)
    blend = tl.zeros((TALL, HEAD), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TALL, STEP):
        keys = start + tl.arange(0, STEP)
        offsets, inside = head + keys[:, None] * HEAD, keys[:, None] < length
        k = tl.load(k_ptr + offsets, mask=inside, other=0.0)
        v = tl.load(v_ptr + offsets, mask=inside, other=0.0)
        scores = tl.dot(q, k.T) * scale
        scores += tl.where(keys[None, :] <= rows, 0.0, -500.0)
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        mend, weights = tl.exp(peak - new_peak), tl.exp(scores - new_peak[:, None])
        total = total * mend + tl.sum(weights, axis=1)
        blend = tl.dot(weights.to(tl.float16), v, blend * mend[:, None])
        peak = new_peak
    tl.store(out_ptr + head + rows * HEAD, blend / total[:, None], mask=rows < length)


def causal_attention(q, k, v):
    batch, heads, length, size = q.shape
    out = torch.empty_like(q)
    grid = (triton.cdiv(length, 128), batch * heads)
    causal_attention_kernel[grid](q, k, v, out, length, size**-0.5, HEAD=size, TALL=128, STEP=32)
    return out
