"""The ways in which a script can name the one card."""

from __future__ import annotations

from typing import Any

import torch

CARD = torch.device("cuda", 0)
HOST = torch.device("cpu")


def check_index(index: int | None) -> None:
    if index is not None and index > 0:
        raise torch.AcceleratorError("CUDA error: invalid device ordinal")


def names_card(device: Any) -> bool:
    """Whether a `device=` argument means the card. One that means a second card raises."""
    if device is None:
        return False
    parsed = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if parsed.type != "cuda":
        return False
    check_index(parsed.index)
    return True
