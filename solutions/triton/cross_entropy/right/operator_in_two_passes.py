"""A custom operator. It finds the maximum first, and walks the row again on the way back."""

import torch
import triton
import triton.language as tl

STEP = tl.constexpr(512)


@triton.jit
def losses_kernel(scores, labels, losses, log_totals, n):
    r = tl.program_id(0).to(tl.int64)
    label = tl.load(labels + r)
    highest = tl.full((STEP,), -1e30, tl.float32)
    for start in range(0, n, STEP):
        c = start + tl.arange(0, STEP)
        highest = tl.maximum(highest, tl.load(scores + r * n + c, mask=c < n, other=-1e30))
    top = tl.max(highest)
    totals, picked = tl.zeros((STEP,), tl.float32), tl.zeros((STEP,), tl.float32)
    for start in range(0, n, STEP):
        c = start + tl.arange(0, STEP)
        part = tl.load(scores + r * n + c, mask=c < n, other=-1e30)
        totals += tl.exp(part - top)
        picked += tl.where(c == label, part, 0.0)
    log_total = top + tl.log(tl.sum(totals))
    tl.store(log_totals + r, log_total)
    tl.store(losses + r, log_total - tl.sum(picked))


@triton.jit
def slopes_kernel(incoming, stride, scores, labels, log_totals, out, n):
    r = tl.program_id(0).to(tl.int64)
    factor, label = tl.load(incoming + r * stride), tl.load(labels + r)
    log_total = tl.load(log_totals + r)
    for start in range(0, n, STEP):
        c = start + tl.arange(0, STEP)
        p = tl.exp(tl.load(scores + r * n + c, mask=c < n) - log_total)
        tl.store(out + r * n + c, factor * (p - (c == label).to(tl.float32)), mask=c < n)


@torch.library.custom_op("answer::losses", mutates_args=())
def losses_op(scores: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    losses, log_totals = scores.new_empty(len(scores)), scores.new_empty(len(scores))
    losses_kernel[(len(scores),)](scores, labels, losses, log_totals, scores.shape[1])
    return losses, log_totals


def save(ctx, inputs, output):
    ctx.save_for_backward(*inputs, output[1])


def backward(ctx, incoming, _):
    scores, labels, log_totals = ctx.saved_tensors
    out, (rows, n) = torch.empty_like(scores), scores.shape
    slopes_kernel[(rows,)](incoming, incoming.stride(0), scores, labels, log_totals, out, n)
    return out, None


losses_op.register_autograd(backward, setup_context=save)


def cross_entropy(logits, labels):
    return losses_op(logits, labels)[0]
