"""Shares a device tensor's memory with the other GPU libraries."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.utils.dlpack
from torch import Tensor

from gpulearn.device import interop, pointers, streams
from gpulearn.device.emulated import current_device
from gpulearn.frontends.torch.context import unobserved
from gpulearn.frontends.torch.placement import HOST, device_address, is_on_device, storage_over


def _torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    # The array interface has no name for bfloat16, and calls it two plain bytes.
    return torch.bfloat16 if dtype.name == "void16" else getattr(torch, dtype.name)


def data_pointer(tensor: Tensor) -> int:
    """Return a device tensor's emulated address, and record its layout for kernels."""
    address = device_address(tensor)
    with torch._C.DisableTorchFunction():
        size, dtype = tensor.element_size(), str(tensor.dtype).removeprefix("torch.")
        strides = (
            () if tensor.is_contiguous() else tuple(stride * size for stride in tensor.stride())
        )
        pointers.note(pointers.View(address, dtype, size, tuple(tensor.shape), strides))
    return address


def export(tensor: Tensor, **options: Any) -> object:
    """Return the `__dlpack__` capsule of a device tensor."""
    if tensor.requires_grad:
        raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
    return _to_dlpack(tensor)


def _to_dlpack(data: Tensor, **options: Any) -> object:
    with unobserved():
        capsule = torch._C._to_dlpack(data, **options)
    return interop.move_to_device(capsule, device_address(data)) if is_on_device(data) else capsule


def array_interface(tensor: Tensor) -> dict[str, Any]:
    """Return the `__cuda_array_interface__` of a device tensor."""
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
    """Return a device tensor over the memory of an object that has a `__cuda_array_interface__`."""
    interface = array.__cuda_array_interface__
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    if 0 in shape:
        return torch.empty(shape, dtype=_torch_type(dtype), device="cuda")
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
            storage_over(allocation, array),
            offset // dtype.itemsize,
            shape,
            [step // dtype.itemsize for step in strides],
        )


def install() -> None:
    """Replace PyTorch's DLPack functions."""
    from_host = torch.utils.dlpack.from_dlpack

    def from_dlpack(ext_tensor: Any, **options: Any) -> Tensor:
        if isinstance(ext_tensor, Tensor) and is_on_device(ext_tensor):
            shared = ext_tensor.detach()
        elif not isinstance(ext_tensor, Tensor) and hasattr(ext_tensor, "__cuda_array_interface__"):
            streams.wait_for_producer(ext_tensor, streams.current_stream("torch"))
            shared = share(ext_tensor)
        elif exported := interop.device_array(ext_tensor):
            shared = share(exported)
        else:
            return from_host(ext_tensor, **options)
        return shared.to(options.get("device"), copy=bool(options.get("copy")))

    torch.to_dlpack = torch.utils.dlpack.to_dlpack = _to_dlpack
    torch.from_dlpack = torch.utils.dlpack.from_dlpack = from_dlpack
