# expect: exception
# says: does not require grad
"""A reentrant checkpoint of plain data is cut off from the parameters."""

import torch
from torch.utils.checkpoint import checkpoint


def checkpointed_step(blocks, x, target):
    for block in blocks:
        x = checkpoint(block, x, use_reentrant=True)
    loss = torch.nn.functional.mse_loss(x, target)
    loss.backward()  # <- here
    return loss.detach()
