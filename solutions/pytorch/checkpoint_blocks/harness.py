"""Builds the model from the case's weights, and gathers the gradients after the step."""

import torch


class Block(torch.nn.Module):
    def __init__(self, up, down):
        super().__init__()
        self.up, self.down = torch.nn.Parameter(up), torch.nn.Parameter(down)

    def forward(self, x):
        hidden = torch.nn.functional.batch_norm(x @ self.up, None, None, training=True)
        return x + torch.tanh(hidden) @ self.down


def prepare(entry, up, down, x, target):
    blocks = torch.nn.ModuleList(Block(*weights) for weights in zip(up, down, strict=True))

    def gradients(name):
        found = [getattr(block, name).grad for block in blocks]
        return None if any(gradient is None for gradient in found) else torch.stack(found)

    def step():
        blocks.zero_grad()
        loss = entry(blocks, x, target)
        return {"loss": loss, "up.grad": gradients("up"), "down.grad": gradients("down")}

    return step
