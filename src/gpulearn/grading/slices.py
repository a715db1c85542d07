"""Hands an argument over as a slice of a longer array, so that its address is not aligned."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpulearn.emulator.memory import poisoned
from gpulearn.frontends.arrays import to_library


def to_slice(values: np.ndarray, offset: int, language: str) -> Any:
    """Return a contiguous copy on the device that starts `offset` elements into its allocation."""
    before = poisoned(offset * values.itemsize).view(values.dtype)
    whole = to_library(np.concatenate([before, values.ravel()]), language, on_device=True)
    return whole[offset:].reshape(values.shape)
