# expect: wrong-result
"""Scales each row by its largest value, which is 0 in a row with nothing positive."""


def normalise_and_project(x, weights):
    x = x / x.amax(dim=1, keepdim=True).abs()
    return x / x.square().mean(dim=1, keepdim=True).sqrt() @ weights
