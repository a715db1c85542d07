"""The copies between devices that `nn.DataParallel` makes in C++, for the one device there is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gpulearn.frontends.torch.naming import HOST


def _scatter(
    tensor: Tensor, devices: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: Any
) -> list[Tensor]:
    chunks = tensor.split(sizes, dim) if sizes else tensor.chunk(len(devices), dim)
    return [chunk.to(device) for chunk, device in zip(chunks, devices, strict=False)]


def _gather(tensors: Sequence[Tensor], dim: int, destination: int | None) -> Tensor:
    gathered = torch.cat(list(tensors), dim)
    return gathered.to(HOST) if destination == -1 else gathered.cuda(destination)


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(device) for device in devices]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int
) -> list[list[Tensor]]:
    return [[tensor.to(device) for tensor in tensors] for device in devices]


def install() -> None:
    for function in (_scatter, _gather, _broadcast, _broadcast_coalesced):
        setattr(torch._C, function.__name__, function)
