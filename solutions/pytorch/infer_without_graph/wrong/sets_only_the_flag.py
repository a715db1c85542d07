# expect: broken-rule
# says: evaluation mode
"""Setting `training` on the model does not reach its blocks, so dropout stays off."""

import torch


def infer_without_graph(model, state, steps):
    model.eval()
    states = []
    with torch.no_grad():
        for _ in range(steps):
            state = model(state)
            states.append(state)
    model.training = True
    return torch.stack(states)
