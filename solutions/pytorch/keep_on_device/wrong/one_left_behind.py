# expect: exception
# says: same device
"""Only the weights are moved."""

import torch


def settle(weights, state, steps):
    weights = weights.cuda()
    for _ in range(steps):
        state = torch.tanh(weights @ state)  # <- here
    return state.cpu()
