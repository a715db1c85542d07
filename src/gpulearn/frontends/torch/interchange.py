"""Sharing a device tensor's bytes with NumPy and with the other device libraries."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.utils.dlpack
from torch import Tensor

from gpulearn.frontends.device import current_device
from gpulearn.frontends.torch.context import unobserved
from gpulearn.frontends.torch.naming import HOST
from gpulearn.frontends.torch.residence import borrow, bytes_of, device_address, is_on_device, place

# Types that NumPy lacks cross as integers of the same width.
EXTRA_TYPES = {getattr(torch, name): name for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")}
INTEGER_OF_WIDTH = {1: torch.int8, 2: torch.int16}


def _torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    return getattr(torch, dtype.name)


def host_view(tensor: Tensor) -> np.ndarray:
    """A tensor's values, uncounted. The array shares the tensor's bytes and keeps them alive."""
    with unobserved():
        plain = tensor.detach().resolve_conj().resolve_neg()
        if plain.dtype in EXTRA_TYPES:
            import ml_dtypes  # only now, since it can take most of a second

            dtype = np.dtype(getattr(ml_dtypes, EXTRA_TYPES[plain.dtype]))
            return plain.view(INTEGER_OF_WIDTH[dtype.itemsize]).numpy().view(dtype)
        return plain.numpy()


def upload(array: np.ndarray) -> Tensor:
    """A contiguous device tensor with these values. Its memory is counted, and the copy is not."""
    with unobserved():
        tensor = torch.empty(array.shape, dtype=_torch_type(array.dtype), device=HOST)
        place(tensor.untyped_storage())
        # Through a byte view of the storage, since `.numpy()` would forbid resizing it.
        bytes_of(tensor.untyped_storage()).view(array.dtype).reshape(array.shape)[...] = array
    return tensor


def array_interface(tensor: Tensor) -> dict[str, Any]:
    """The `__cuda_array_interface__` of a device tensor."""
    if tensor.requires_grad:
        raise RuntimeError(
            "Can't get __cuda_array_interface__ on Variable that requires grad. If gradients "
            "aren't required, use var.detach() to get Variable that doesn't require grad."
        )
    strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
    return {
        "typestr": torch._tensor._dtype_to_typestr(tensor.dtype),
        "shape": tuple(tensor.shape),
        "strides": None if tensor.is_contiguous() else strides,
        "data": (device_address(tensor), False),
        "version": 2,
    }


def share(array: Any) -> Tensor:
    """A device tensor over the memory of an object that has a `__cuda_array_interface__`."""
    interface = array.__cuda_array_interface__
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    if 0 in shape:
        return upload(np.empty(shape, dtype))
    address = interface["data"][0]
    allocation = current_device().memory.find(address)
    if allocation is None:
        raise ValueError(f"The array's address, {address:#x}, is not in device memory.")
    offset, strides = address - allocation.address, interface.get("strides") or ()
    if any(step < 0 or step % dtype.itemsize for step in (offset, *strides)):
        raise ValueError(
            "given array strides must be non-negative multiples of the element byte size. "
            "Make a copy of the array to reallocate the memory."
        )
    with unobserved():
        return torch.empty(0, dtype=_torch_type(dtype), device=HOST).set_(
            borrow(allocation, array),
            offset // dtype.itemsize,
            shape,
            [step // dtype.itemsize for step in strides],
        )


def install() -> None:
    from_host = torch.utils.dlpack.from_dlpack

    def from_dlpack(ext_tensor: Any, **options: Any) -> Tensor:
        if isinstance(ext_tensor, Tensor) and is_on_device(ext_tensor):
            shared = ext_tensor.detach()
        elif not isinstance(ext_tensor, Tensor) and hasattr(ext_tensor, "__cuda_array_interface__"):
            shared = share(ext_tensor)
        else:
            return from_host(ext_tensor, **options)
        return shared.to(options.get("device"), copy=bool(options.get("copy")))

    torch.from_dlpack = torch.utils.dlpack.from_dlpack = from_dlpack
