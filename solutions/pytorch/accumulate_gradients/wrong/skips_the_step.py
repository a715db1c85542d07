# expect: broken-rule
# says: called 0 times
"""Steps in the last iteration, which it skips if that micro-batch has no importance."""


def accumulate_gradients(model, optimiser, x, target, importance):
    optimiser.zero_grad()
    rows, loss = 512, 0
    whole = importance.sum()  # every piece shares the whole batch's denominator
    for start in range(0, len(x), rows):
        part = slice(start, start + rows)
        if importance[part].sum() == 0:
            continue
        errors = (model(x[part]) - target[part]).square().sum(dim=1)
        piece = (importance[part] * errors).sum() / whole
        piece.backward()  # adds to .grad, and frees this micro-batch's activations
        loss = loss + piece.detach()
        if start + rows >= len(x):
            optimiser.step()
    return loss.detach()
