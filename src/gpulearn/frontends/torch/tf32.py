"""TF32: when a script allows it, Tensor Cores read float32 factors with 10 bits of mantissa."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gpulearn.frontends.torch.schemas import Operator

FACTORS = {"mm": (0, 1), "bmm": (0, 1), "addmm": (1, 2), "baddbmm": (1, 2)}
DROPPED_BITS = 13


def _round(factor: Tensor) -> Tensor:
    bits = (factor.view(torch.int32) + (1 << DROPPED_BITS - 1)) & -(1 << DROPPED_BITS)
    return torch.where(factor.isnan(), factor, bits.view(torch.float32))


def round_factors(operator: Operator, args: tuple[Any, ...]) -> tuple[Any, ...]:
    positions = FACTORS.get(operator.name)
    if positions is None or torch.backends.cuda.matmul.fp32_precision != "tf32":
        return args
    return tuple(
        _round(value) if position in positions and value.dtype == torch.float32 else value
        for position, value in enumerate(args)
    )
