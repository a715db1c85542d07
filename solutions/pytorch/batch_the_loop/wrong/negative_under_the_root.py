# expect: wrong-result
# says: is nan
"""Expands the square, and rounding takes it below zero where a home is at a depot."""

import torch


def cheapest_delivery(homes, depots, fees):
    squares = (homes**2).sum(dim=1)[:, None] + (depots**2).sum(dim=1)
    distances = torch.sqrt(squares - 2 * homes @ depots.T)
    return (distances + fees).amin(dim=1)
