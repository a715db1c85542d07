"""Steering PyTorch where its C++ chooses a path by the device, and so would choose the CPU's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpulearn.frontends.torch.attention import COMPOSITE, scaled_dot_product_attention
from gpulearn.frontends.torch.naming import CARD
from gpulearn.frontends.torch.residence import is_on_device


def _dropout(tensor: Tensor, p: float, train: bool) -> Tensor:
    """A card's fused dropout saves a mask of bytes. The CPU's saves one of floats."""
    with torch._C.DisableTorchFunction():
        if train and 0 < p < 1 and tensor.numel() > 0 and is_on_device(tensor):
            return torch.native_dropout(tensor, p, train)[0]
        return torch.ops.aten.dropout.default._op_dk(COMPOSITE, tensor, p, train)


def _one_hot(labels: Tensor, num_classes: int = -1) -> Tensor:
    """The CPU reads the labels' range before it starts, which on a card would be two syncs."""
    with torch._C.DisableTorchFunction():
        if num_classes > 0 and labels.dtype == torch.int64 and is_on_device(labels):
            zeros = labels.new_zeros((*labels.shape, num_classes))
            return zeros.scatter_(-1, labels.unsqueeze(-1), 1)
        return torch.ops.aten.one_hot.default._op_dk(COMPOSITE, labels, num_classes)


def _group_by_device(
    group: Callable[..., dict[Any, Any]], lists: list[list[Tensor | None]], with_indices: bool
) -> dict[Any, Any]:
    """Optimisers and gradient clipping send their scalars to the device that names each group."""
    sides = [tensor is not None and is_on_device(tensor) for tensor in lists[0]] if lists else []
    if not any(sides):
        return group(lists, with_indices)
    groups = {}
    for side in dict.fromkeys(sides):
        chosen = [index for index, on_device in enumerate(sides) if on_device == side]
        parts = [[tensors[index] for index in chosen] if tensors else [] for tensors in lists]
        for (device, dtype), (members, indices) in group(parts, with_indices).items():
            groups[CARD if side else device, dtype] = members, [chosen[i] for i in indices]
    return groups


@functools.cache
def _library() -> torch.library.Library:
    """Kernels stay registered only while their library is alive."""
    return torch.library.Library("aten", "IMPL")


def install() -> None:
    _library().impl("dropout", _dropout, "AutogradCPU")
    _library().impl("one_hot", _one_hot, "AutogradCPU")
    _library().impl("scaled_dot_product_attention", scaled_dot_product_attention, "AutogradCPU")
    torch._C._group_tensors_by_device_and_dtype = functools.partial(
        _group_by_device, torch._C._group_tensors_by_device_and_dtype
    )
    # Recurrent layers would hand their weights to cuDNN.
    torch.backends.cudnn.m.is_acceptable = lambda tensor: False
