# expect: wrong-result
"""Takes the logarithm of a probability, which underflows to 0 when logits are far apart."""

import torch


def chunk_the_loss(body, head, x, labels):
    hidden = body(x)
    cut = hidden.detach().requires_grad_()  # each chunk's backward pass stops here
    counted, loss = (labels != -100).sum(), 0
    for start in range(0, len(x), 64):
        part = slice(start, start + 64)
        logs = head(cut[part]).softmax(dim=1).log()
        summed = torch.nn.functional.nll_loss(logs, labels[part], reduction="sum")
        piece = summed / counted
        piece.backward()
        loss = loss + piece.detach()
    hidden.backward(cut.grad)  # on through the body, once
    return loss.detach()
