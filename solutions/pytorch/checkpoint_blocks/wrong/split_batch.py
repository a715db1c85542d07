# expect: wrong-result
# says: loss is
"""Smaller batches fit, but each is normalised by itself."""

import torch


def checkpointed_step(blocks, x, target):
    total = 0
    for part, wanted in zip(x.chunk(4), target.chunk(4), strict=True):
        for block in blocks:
            part = block(part)
        loss = torch.nn.functional.mse_loss(part, wanted, reduction="sum") / x.numel()
        loss.backward()
        total += loss.detach()
    return total
