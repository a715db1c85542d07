"""DLPack for emulated memory.

A capsule is the real one that NumPy or PyTorch makes for the host's bytes, with its address and
device changed to the card's. Host libraries then refuse it, as they refuse a card's.
"""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpulearn.frontends.arrays import dtype_named

CUDA = 2
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_NAME = b"dltensor"


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _python(function: str, result: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)(
        (function, ctypes.pythonapi)
    )


def _inside(capsule: object) -> _Tensor:
    return _Tensor.from_address(_python("PyCapsule_GetPointer", ctypes.c_void_p)(capsule, _NAME))


def move_to_card(capsule: object, address: int, *, is_bfloat: bool = False) -> object:
    tensor = _inside(capsule)
    tensor.data, tensor.byte_offset, tensor.device_type = address, 0, CUDA
    if is_bfloat:  # which NumPy exports only as integers
        tensor.code = _CODES["bfloat"]
    return capsule


@dataclass(frozen=True)
class Shared:
    """A device array out of a capsule. It is never consumed, so its end frees the array."""

    capsule: object
    __cuda_array_interface__: dict[str, Any]


def device_array(source: Any) -> Shared | None:
    """From a capsule, or an object that makes one. None if it holds no device array."""
    if hasattr(source, "__dlpack_device__"):
        if source.__dlpack_device__()[0] != CUDA:
            return None
        source = source.__dlpack__()
    if not _python("PyCapsule_IsValid", ctypes.c_int)(source, _NAME):
        return None
    tensor = _inside(source)
    if tensor.device_type != CUDA:
        return None
    kind = next(name for name, code in _CODES.items() if code == tensor.code)
    dtype = np.dtype(bool) if kind == "bool" else dtype_named(f"{kind}{tensor.bits}")
    steps = tensor.strides[: tensor.ndim] if tensor.strides else None
    interface = {
        "shape": tuple(tensor.shape[: tensor.ndim]),
        "typestr": dtype,  # which no string can name if it is bfloat16
        "strides": steps and tuple(step * dtype.itemsize for step in steps),
        "data": (tensor.data + tensor.byte_offset, False),
        "version": 3,
    }
    return Shared(source, interface)
