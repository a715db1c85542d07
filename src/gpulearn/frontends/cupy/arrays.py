"""The stand-in for `cupy.ndarray`: a view of device memory that will not mix with host arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpulearn.emulator.launch import Array
from gpulearn.emulator.memory import Allocation
from gpulearn.frontends.device import current_device
from gpulearn.frontends.failures import unsupported


class OutOfMemoryError(MemoryError):
    """Named as CuPy names it."""


@dataclass(frozen=True)
class MemoryPointer:
    ptr: int

    def __int__(self) -> int:
        return self.ptr

    def memset(self, value: int, size: int) -> None:
        current_device().bytes_at(self.ptr, size)[:] = value & 0xFF

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name[0] == "_" else unsupported(f"MemoryPointer.{name}")


def _start(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def empty(shape: Any, dtype: Any = float, order: Any = "C") -> ndarray:
    template = np.broadcast_to(np.empty((), dtype), shape)
    allocation = current_device().allocate(template.nbytes)
    if allocation is None:
        raise OutOfMemoryError(f"Out of memory allocating {template.nbytes:,} bytes")
    return _wrap(
        np.ndarray(template.shape, template.dtype, allocation.data, order=order), allocation
    )


def _wrap(values: np.ndarray, allocation: Allocation, owner: object = None) -> ndarray:
    array = object.__new__(ndarray)
    array._values, array._allocation, array._owner = values, allocation, owner
    return array


def place(values: Any) -> ndarray:
    """A new device array with these values. Not counted as a copy from the host."""
    values = np.asarray(values)
    if values.dtype.kind in "OUS":
        raise ValueError(f"Unsupported dtype {values.dtype}")
    array = empty(values.shape, values.dtype, "F" if np.isfortran(values) else "C")
    array._values[...] = values
    return array


def from_interface(owner: Any) -> ndarray:
    """A view of another library's device array."""
    interface = owner.__cuda_array_interface__
    address, dtype = interface["data"][0], np.dtype(interface["typestr"])
    allocation = current_device().memory.find(address)
    if allocation is None:
        return empty(interface["shape"], dtype)  # an array with no elements has no address
    offset, strides = address - allocation.address, interface.get("strides")
    return _wrap(
        np.ndarray(interface["shape"], dtype, allocation.data, offset, strides), allocation, owner
    )


def _unwrap(value: Any, found: list[ndarray], allow_host: bool) -> Any:
    if isinstance(value, ndarray):
        found.append(value)
        return value._values
    if isinstance(value, list | tuple):
        return type(value)(_unwrap(item, found, allow_host) for item in value)
    if isinstance(value, np.ndarray) and value.ndim and not allow_host:
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def _rewrap(result: Any, inputs: list[ndarray]) -> Any:
    if isinstance(result, list | tuple):
        items = [_rewrap(item, inputs) for item in result]
        return items if isinstance(result, list) else tuple(items)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    for array in inputs if isinstance(result, np.ndarray) else ():
        if result is array._values:
            return array
        if np.may_share_memory(result, array._allocation.data):
            return _wrap(np.asarray(result), array._allocation, array._owner)
    current_device().counters["library_launches"] += 1
    return place(result)


def on_device(function: Callable[..., Any], *, allow_host: bool = False) -> Callable[..., Any]:
    """A NumPy function, taking and giving device arrays. A result that is a view stays one."""

    def call(*arguments: Any, **options: Any) -> Any:
        inputs: list[ndarray] = []
        arguments = _unwrap(arguments, inputs, allow_host)
        options = {name: _unwrap(value, inputs, allow_host) for name, value in options.items()}
        with np.errstate(all="ignore"):
            result = function(*arguments, **options)
        return _rewrap(np.bool_(result) if isinstance(result, bool) else result, inputs)

    return call


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    _values: np.ndarray
    _allocation: Allocation
    _owner: object
    device: ClassVar[object]

    def __new__(cls, shape: Any, dtype: Any = float) -> ndarray:
        return empty(shape, dtype)

    @property
    def data(self) -> MemoryPointer:
        offset = _start(self._values) - _start(self._allocation.data)
        return MemoryPointer(self._allocation.address + offset if self._values.size else 0)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        host = self._values.__array_interface__
        return {**host, "data": (self.data.ptr, False), "stream": None, "version": 3}

    def _describe(self, name: str) -> Array:
        values = self._values
        strides = () if values.flags.c_contiguous else values.strides
        return Array(name, values.shape, values.itemsize, self.data.ptr, strides=strides)

    def get(
        self, stream: Any = None, order: Any = "C", out: Any = None, blocking: bool = True
    ) -> Any:
        current_device().count_download(self._values.nbytes, blocking=blocking)
        if out is None:
            return self._values.copy(order)
        out[...] = self._values
        return out

    def set(self, values: np.ndarray, stream: Any = None) -> None:
        if values.dtype != self._values.dtype or values.shape != self._values.shape:
            raise ValueError(
                f"cannot set {self.dtype}{self.shape} from {values.dtype}{values.shape}"
            )
        current_device().count_upload(values.nbytes)
        self._values[...] = values

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("ctypes", "base"):
            raise AttributeError(f"'ndarray' object has no attribute '{name}'")
        if name in ("item", "tolist", "tobytes"):
            return getattr(self.get(), name)
        attribute = getattr(self._values, name)
        if callable(attribute):
            return lambda *a, **k: on_device(getattr(np.ndarray, name))(self, *a, **k)
        return _rewrap(attribute, [self]) if isinstance(attribute, np.ndarray) else attribute

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. Please use `.get()` to "
            "construct a NumPy array explicitly."
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return on_device(getattr(ufunc, method))(*inputs, **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return on_device(function)(*arguments, **options)

    def __getitem__(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        whole = (
            index if any(item is ... for item in index) else (*index, ...)
        )  # a view, not a scalar
        return on_device(np.ndarray.__getitem__, allow_host=True)(self, whole)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._values[_unwrap(index, [], True)] = _unwrap(value, [], False)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.get())

    def __int__(self) -> int:
        return int(self.get())

    def __float__(self) -> float:
        return float(self.get())

    def __repr__(self) -> str:
        return repr(self.get())

    def __str__(self) -> str:
        return str(self.get())

    def __format__(self, specification: str) -> str:
        return format(self.get(), specification)
