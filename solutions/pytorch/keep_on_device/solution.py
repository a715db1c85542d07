import torch


def settle(weights, state, steps):
    # --- solution
    weights, state = weights.cuda(), state.cuda()
    for _ in range(steps):
        state = torch.tanh(weights @ state)
    return state.cpu()
    # --- stub
    # for _ in range(steps):
    #     mixed = weights.cuda() @ state.cuda()
    #     state = torch.tanh(mixed).cpu()
    # return state
    # --- end
