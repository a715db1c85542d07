# expect: over-budget
# says: busiest block
# numbers: right
"""Eight parts suit the largest cache, so a shorter one lies wholly in the first."""

import math

import torch
import triton
import triton.language as tl


@triton.jit
def attend_to_part(
    q_ptr, keys_ptr, values_ptr, position_ptr, peaks_ptr, totals_ptr, blends_ptr, capacity, scale,
    SIZE: tl.constexpr, STEP: tl.constexpr, PARTS: tl.constexpr,
):  # fmt: skip
    head, part, dims = tl.program_id(0), tl.program_id(1), tl.arange(0, SIZE)
    length = tl.load(position_ptr) + 1
    q = tl.load(q_ptr + head * SIZE + dims).to(tl.float32) * scale

    peak, total, blend = -float("inf"), 0.0, tl.zeros((SIZE,), tl.float32)
    for start in range(part * 8192, tl.minimum((part + 1) * 8192, length), STEP):
        tokens = start + tl.arange(0, STEP)
        offsets, in_use = (head * capacity + tokens[:, None]) * SIZE + dims, tokens < length
        k = tl.load(keys_ptr + offsets, mask=in_use[:, None], other=0.0)
        v = tl.load(values_ptr + offsets, mask=in_use[:, None], other=0.0)
        scores = tl.where(in_use, tl.sum(k * q, axis=1), -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=0))
        mend, weights = tl.exp(peak - new_peak), tl.exp(scores - new_peak)
        total = total * mend + tl.sum(weights, axis=0)
        blend = blend * mend + tl.sum(weights[:, None] * v, axis=0)
        peak = new_peak

    slot = head * PARTS + part
    tl.store(peaks_ptr + slot, peak)
    tl.store(totals_ptr + slot, total)
    tl.store(blends_ptr + slot * SIZE + dims, blend)


@triton.jit
def merge_parts(
    peaks_ptr, totals_ptr, blends_ptr, out_ptr, SIZE: tl.constexpr, PARTS: tl.constexpr
):
    head, dims = tl.program_id(0), tl.arange(0, SIZE)
    slots = head * PARTS + tl.arange(0, PARTS)
    peaks = tl.load(peaks_ptr + slots)
    mend = tl.exp(peaks - tl.max(peaks, axis=0))  # 0 for a part that had no keys
    total = tl.sum(tl.load(totals_ptr + slots) * mend, axis=0)
    blend = tl.sum(tl.load(blends_ptr + slots[:, None] * SIZE + dims) * mend[:, None], axis=0)
    tl.store(out_ptr + head * SIZE + dims, (blend / total).to(tl.float16))


def decode_attention(q, keys, values, position):
    heads, capacity, size = keys.shape
    out, scale = torch.empty_like(q), 1 / math.sqrt(size)
    parts = 8
    peaks, totals = torch.empty(2, heads, parts, dtype=torch.float32, device=q.device)
    blends = torch.empty(heads, parts, size, dtype=torch.float32, device=q.device)
    attend_to_part[(heads, parts)](
        q, keys, values, position, peaks, totals, blends, capacity, scale,
        SIZE=size, STEP=256, PARTS=parts, num_warps=4,
    )  # fmt: skip
    merge_parts[(heads,)](peaks, totals, blends, out, size, parts)
    return out
