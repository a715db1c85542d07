# expect: wrong-result
"""Zeroes the changes below 1, and so keeps those of exactly 1."""

import torch


def measure_motion(frames, limit):
    background = frames[0]
    motion = 0.0
    for frame in frames[1:]:
        change = torch.abs(frame - background)
        blended = 0.75 * background + 0.25 * frame
        background = torch.where(change.mean() < limit, blended, background)
        motion = motion + change.masked_fill(change < 1, 0).sum()
    return motion.item()
