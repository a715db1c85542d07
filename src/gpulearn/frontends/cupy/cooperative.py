"""CuPy's treatment of a cooperative launch that has too many blocks."""

from __future__ import annotations

import warnings
from dataclasses import replace

from gpulearn.analysis.residency import exceeded_limit
from gpulearn.emulator.launch import Launch


def fit_grid(launch: Launch) -> Launch:
    """Shrink a one-dimensional grid to the resident blocks, and warn, as CuPy does."""
    most = exceeded_limit(launch) if launch.grid[1:] == (1, 1) else None
    if not most:
        return launch
    message = f"The grid size will be reduced from {launch.blocks} to {most}, the most that fit."
    warnings.warn(message, stacklevel=3)
    return replace(launch, grid=(most, 1, 1))
