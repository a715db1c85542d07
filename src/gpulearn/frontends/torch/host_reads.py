"""Counts the reads of a tensor that bypass PyTorch's modes, such as `float(x)` inside a list.

With device memory sealed, correct code that uses them would otherwise crash.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpulearn.device.emulated import current_device
from gpulearn.frontends.torch import attributes, placement, sealing, stream_order

# A tensor in a list becomes a number through these, with the dispatch mode excluded.
CONVERSIONS = ("__float__", "__int__", "__index__", "__bool__", "__complex__")


def _is_sealed(tensor: Tensor) -> bool:
    return any(map(sealing.is_sealed, placement.device_storages([tensor])))


def _conversion(convert: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
    @functools.wraps(convert)
    def counted(tensor: Tensor) -> Any:
        is_unseen = torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python)
        if not (is_unseen and _is_sealed(tensor)):
            return convert(tensor)
        with placement.readable([tensor]), torch._C.DisableTorchFunction():
            current_device().count_download(tensor.element_size())
            return convert(tensor)

    return counted


def seal_device_memory() -> None:
    """Seal all device memory, and replace the conversions that would read it directly."""
    sealing.enable()
    for storage in placement.live_storages():
        sealing.seal(storage)
    for name in CONVERSIONS:
        setattr(Tensor, name, _conversion(getattr(Tensor, name)))
    host_tolist, host_str = Tensor.tolist, torch._tensor_str._str

    def tolist(tensor: Tensor) -> Any:
        stream_order.note_reading(tensor)
        with torch._C.DisableTorchFunction():
            return attributes.tolist(tensor) if _is_sealed(tensor) else host_tolist(tensor)

    def to_text(tensor: Tensor, **options: Any) -> str:
        return (attributes.to_text if _is_sealed(tensor) else host_str)(tensor, **options)

    Tensor.tolist, torch._tensor_str._str = tolist, to_text
