# expect: over-budget
# says: bytes copied to the host
# numbers: right
"""The weights stay on the device, but the state still makes a round trip at each step."""

import torch


def settle(weights, state, steps):
    weights = weights.cuda()
    for _ in range(steps):
        state = torch.tanh(weights @ state.cuda()).cpu()
    return state
