"""Moves NumPy arrays into and out of each library's own kind, on a GPU or on the emulator."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

from gpulearn.emulator.launch import Array


def dtype_named(name: str) -> np.dtype:
    if name == "bfloat16":  # ml_dtypes takes longer to import than NumPy, and is seldom needed
        importlib.import_module("ml_dtypes")
    return np.dtype(name)


def to_library(values: np.ndarray, language: str, *, on_device: bool) -> Any:
    """A copy, as an answer in that language expects to be handed it."""
    values = values.copy(order="K")
    if language in ("pytorch", "triton"):
        tensor = to_tensor(values)
        return tensor.cuda() if on_device else tensor
    if not on_device:
        return values
    if language == "numba":
        return importlib.import_module("numba.cuda").to_device(values)
    return importlib.import_module("cupy").asarray(values)


def empty_on_device(shape: tuple[int, ...], dtype: str, language: str) -> Any:
    """Return an uninitialized device array of the kind that an answer in that language takes."""
    if language in ("pytorch", "triton"):
        torch = importlib.import_module("torch")
        return torch.empty(shape, dtype=getattr(torch, dtype), device="cuda")
    if language == "numba":
        return importlib.import_module("numba.cuda").device_array(shape, dtype_named(dtype))
    return importlib.import_module("cupy").empty(shape, dtype_named(dtype))


def layout_of(name: str, array: Any) -> Array | None:
    """Return where an array lies on the emulated device, or None if it does not."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        if not array.is_cuda:
            return None
        strides = tuple(stride * array.element_size() for stride in array.stride())
        address, dtype = array.data_ptr(), str(array.dtype).removeprefix("torch.")
    elif interface := getattr(array, "__cuda_array_interface__", None):
        strides = tuple(interface.get("strides") or ())
        address, dtype = int(interface["data"][0]), array.dtype.name
    else:
        return None
    return Array(name, tuple(array.shape), dtype_named(dtype).itemsize, address, "", strides, dtype)


def to_tensor(values: np.ndarray) -> Any:
    torch = importlib.import_module("torch")
    if values.dtype.name == "bfloat16":
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(values)


def to_numpy(array: Any) -> tuple[np.ndarray, bool] | None:
    """The values, and whether they were on the device. None if this is no array."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        host = array.detach().cpu()
        if host.dtype == torch.bfloat16:
            return host.view(torch.int16).numpy().view(dtype_named("bfloat16")), array.is_cuda
        return host.numpy(), array.is_cuda
    if hasattr(array, "__cuda_array_interface__"):
        return (array.copy_to_host() if hasattr(array, "copy_to_host") else array.get()), True
    if isinstance(array, np.ndarray | np.generic | int | float):
        # The stream check sees a copy of pinned memory, and would not see `asarray`.
        values = np.asarray(array.copy() if isinstance(array, np.ndarray) else array)
        return (values, False) if values.dtype.kind in "biufc" else None
    return None
