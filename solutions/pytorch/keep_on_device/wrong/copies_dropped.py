# expect: over-budget
# says: FLOPs in matrix products
# numbers: right
"""`.cuda()` returns a copy. These copies are dropped, so everything runs on the CPU."""

import torch


def settle(weights, state, steps):
    weights.cuda()
    state.cuda()
    for _ in range(steps):
        state = torch.tanh(weights @ state)
    return state.cpu()
