"""Runs PyTorch's operators on placeholders. The results have the right layout, and no values."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

from gpulearn.device import placeholders
from gpulearn.device.placeholders import LARGEST_REAL_BYTES, NeedsRealData
from gpulearn.emulator.memory import SLOT_BITS
from gpulearn.frontends.torch import placement
from gpulearn.frontends.torch.context import unobserved
from gpulearn.frontends.torch.operator_memory import least_result_bytes
from gpulearn.frontends.torch.schemas import UNINITIALIZED, describe

_LENDER = object()
_WIDEST_ITEM = 8  # `least_result_bytes` may be short by this factor


def _is_placeholder(tensor: Tensor) -> bool:
    return placement.is_on_device(tensor) and tensor.untyped_storage().nbytes() > LARGEST_REAL_BYTES


def _slots(tensors: list[Tensor]) -> set[int]:
    return {placement.device_address(t) >> SLOT_BITS for t in tensors if _is_placeholder(t)}


def _allocate_like(meta: Tensor) -> Tensor:
    size = meta.untyped_storage().nbytes()
    if size > LARGEST_REAL_BYTES:
        storage = placement.storage_over(placeholders.allocate(size), _LENDER)
    else:
        placement.place(storage := torch.UntypedStorage(size).fill_(0))
    tensor = torch.empty(0, dtype=meta.dtype, device="cpu")
    return tensor.set_(storage, meta.storage_offset(), meta.shape, meta.stride())


def _meta(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def run(func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any], on_device: bool) -> Any:
    """Run an operator that reads or makes a placeholder. Return NotImplemented for any other."""
    operator, record = describe(func), placeholders.record()
    arguments = operator.bind(args, kwargs)
    inputs = placement.tensors_in(arguments.values())
    if operator.depends_on_values:
        record.note_fetch()
    has_placeholder = any(map(_is_placeholder, inputs))
    may_be_large = least_result_bytes(operator, arguments) * _WIDEST_ITEM > LARGEST_REAL_BYTES
    if not has_placeholder and not (on_device and may_be_large):
        return NotImplemented
    written = placement.tensors_in(arguments.get(name) for name in operator.written)
    is_copy_to_host = not on_device or not all(map(placement.is_on_device, written))
    if is_copy_to_host or operator.name.startswith(("resize", "_local_scalar")):
        raise NeedsRealData("the host code reads or resizes a large tensor")
    try:
        with unobserved():
            meta_args, meta_kwargs = tree_map_only(Tensor, _meta, (args, kwargs))
            if "device" in operator.parameters:
                meta_kwargs["device"] = torch.device("meta")
            result = func(*meta_args, **meta_kwargs)
    except Exception:
        raise NeedsRealData(f"the result of {operator.name} depends on a large tensor") from None
    outputs = placement.tensors_in([result])
    if not has_placeholder and all(t.nbytes <= LARGEST_REAL_BYTES for t in outputs):
        return NotImplemented
    if written:
        shapes = [[math.prod(t.shape) for t in tensors] for tensors in (written, outputs)]
        if shapes[0] != shapes[1]:
            raise NeedsRealData(f"{operator.name} resizes its output")
        result = written[0] if len(written) == 1 else tuple(written)
    else:
        with unobserved():
            result = tree_map_only(Tensor, _allocate_like, result)
    if operator.name not in UNINITIALIZED:
        if not (operator.name.endswith("_like") or operator.name.startswith("new_")):
            record.read |= _slots(inputs)
        record.written |= _slots(placement.tensors_in([result]))
        record.note_operation()
    return result
