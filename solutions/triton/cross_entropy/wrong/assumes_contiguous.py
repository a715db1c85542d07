# expect: out-of-bounds
# says: dlosses
"""The incoming gradient is taken to have a stride of 1."""

import torch
import triton
import triton.language as tl


@triton.jit
def cross_entropy_forward(logits_ptr, labels_ptr, losses_ptr, lse_ptr, words, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    logits_ptr += row.to(tl.int64) * words  # real logits can have more than 2**31 elements
    peak, total = -float("inf"), 0.0
    for first in range(0, words, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        logits = tl.load(logits_ptr + columns, mask=columns < words, other=-float("inf"))
        new_peak = tl.maximum(peak, tl.max(logits, axis=0))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(logits - new_peak), axis=0)
        peak = new_peak
    lse = peak + tl.log(total)
    tl.store(lse_ptr + row, lse)
    tl.store(losses_ptr + row, lse - tl.load(logits_ptr + tl.load(labels_ptr + row)))


@triton.jit
def cross_entropy_backward(
    dlosses_ptr, logits_ptr, labels_ptr, lse_ptr, dlogits_ptr, words, BLOCK: tl.constexpr
):
    row = tl.program_id(0)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    offsets, inside = row.to(tl.int64) * words + columns, columns < words
    chances = tl.exp(tl.load(logits_ptr + offsets, mask=inside) - tl.load(lse_ptr + row))
    miss = tl.where(columns == tl.load(labels_ptr + row), chances - 1, chances)
    tl.store(dlogits_ptr + offsets, tl.load(dlosses_ptr + row) * miss, mask=inside)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels):
        rows, words = logits.shape
        losses, lse = logits.new_empty(rows), logits.new_empty(rows)
        cross_entropy_forward[(rows,)](logits, labels, losses, lse, words, BLOCK=4096)
        ctx.save_for_backward(logits, labels, lse)
        return losses

    @staticmethod
    def backward(ctx, dlosses):
        logits, labels, lse = ctx.saved_tensors
        rows, words = logits.shape
        dlogits = torch.empty_like(logits)
        cross_entropy_backward[(rows, triton.cdiv(words, 1024))](
            dlosses, logits, labels, lse, dlogits, words, BLOCK=1024
        )
        return dlogits, None


def cross_entropy(logits, labels):
    return CrossEntropy.apply(logits, labels)
