"""`.to`, and two buffers that are used in turn."""

import torch


def settle(weights, state, steps):
    device = torch.device("cuda")
    weights, state = weights.to(device), state.to(device)
    spare = torch.empty_like(state)
    for _ in range(steps):
        state, spare = torch.mm(weights, state, out=spare).tanh_(), state
    return state.to("cpu")
