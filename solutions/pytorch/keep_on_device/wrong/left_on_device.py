# expect: wrong-result
# says: should be in host memory
"""The result is never copied back."""

import torch


def settle(weights, state, steps):
    weights, state = weights.cuda(), state.cuda()
    for _ in range(steps):
        state = torch.tanh(weights @ state)
    return state
