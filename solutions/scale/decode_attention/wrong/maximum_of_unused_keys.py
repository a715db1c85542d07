# expect: wrong-result
"""Masks by the capacity, and hides the unused keys only after taking the maximum."""

import torch
import triton
import triton.language as tl


@triton.jit
def chunk_kernel(q, k, v, position, logs, means, capacity, D: tl.constexpr, N: tl.constexpr):
    head, chunk, d = tl.program_id(1), tl.program_id(0), tl.arange(0, D)
    last = tl.load(position)
    if chunk * N <= last:
        n = chunk * N + tl.arange(0, N)
        at, live = head * capacity * D + n[:, None] * D + d[None, :], n[:, None] <= last
        products = (
            tl.load(k + at, n[:, None] < capacity, 0.0).to(tl.float32)
            * tl.load(q + head * D + d)[None, :]
        )
        scores = tl.where(n < capacity, tl.sum(products, 1) / D**0.5, -1e30)
        weights = tl.where(n <= last, tl.exp(scores - tl.max(scores, 0)), 0.0)
        slot, total = head * tl.num_programs(0) + chunk, tl.sum(weights, 0)
        tl.store(logs + slot, tl.max(scores, 0) + tl.log(total))
        tl.store(
            means + slot * D + d, tl.sum(weights[:, None] * tl.load(v + at, live, 0.0), 0) / total
        )


@triton.jit
def merge_kernel(logs, means, position, out, chunks, D: tl.constexpr, N: tl.constexpr):
    head, d = tl.program_id(0), tl.arange(0, D)
    peak, total, blend = -1e30, 0.0, tl.zeros((D,), tl.float32)
    for slot in range(head * chunks, head * chunks + tl.load(position) // N + 1):
        log = tl.load(logs + slot)
        old, new = tl.exp(peak - tl.maximum(peak, log)), tl.exp(log - tl.maximum(peak, log))
        peak, total = tl.maximum(peak, log), total * old + new
        blend = blend * old + new * tl.load(means + slot * D + d)
    tl.store(out + head * D + d, blend / total)


def decode_attention(q, keys, values, position):
    heads, capacity, size = keys.shape
    chunks, out = triton.cdiv(capacity, 128), torch.empty_like(q)
    logs = torch.empty(heads, chunks, device="cuda")
    means = torch.empty(heads, chunks, size, device="cuda")
    chunk_kernel[(chunks, heads)](q, keys, values, position, logs, means, capacity, size, 128)
    merge_kernel[(heads,)](logs, means, position, out, chunks, size, 128)
    return out
