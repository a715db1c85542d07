"""Turns a kernel's arguments into bytes, keeping the name and shape of each array."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.cuda import dispatcher, types
from numba.cuda.cudadrv import devicearray
from numba.cuda.typing import typeof

from gpulearn.device import streams
from gpulearn.device.interop import dtype_named
from gpulearn.diagnostics.exceptions import bad_argument, with_finding
from gpulearn.emulator.launch import Array
from gpulearn.findings import KernelError
from gpulearn.frontends.numba.launch_errors import check_array


@dataclass(frozen=True)
class NamedArgument:
    """An argument, with the name of its parameter."""

    name: str
    value: Any


class Pointer(int):
    """The address of an array's data, which remembers the array."""

    array: Any
    name = ""

    def describe(self) -> Array:
        """Return the array's name and layout, for findings."""
        array = self.array
        strides = () if array.flags["C_CONTIGUOUS"] else tuple(map(int, array.strides))
        shape = tuple(map(int, array.shape))
        return Array(
            self.name, shape, array.dtype.itemsize, int(self), "", strides, array.dtype.name
        )


@dataclass
class _View:
    """What Numba wants to know of an array argument. It keeps a temporary copy alive."""

    array: Any

    @property
    def ptr(self) -> Pointer:
        pointer = Pointer(self.array._strided_memory_view_shim.ptr or 0)
        pointer.array = self.array
        return pointer

    def __getattr__(self, name: str) -> Any:
        return getattr(self.array._strided_memory_view_shim, name)


def as_bytes(word: Any) -> bytes:
    """Return the bytes of one kernel parameter, as Numba has prepared it."""
    if isinstance(word, bool | np.bool_):
        return struct.pack("?", word)
    if isinstance(word, ctypes._SimpleCData):
        return bytes(word)
    return struct.pack("<Q", int(word) % 2**64)


def _view_on_device(
    value: Any, stream: Any = 0, copy: bool = True, user_explicit: bool = False
) -> tuple[_View, bool]:
    if type(value).__module__.startswith("torch") and not value.is_cuda:
        hint = 'Make the tensor with device="cuda", or move it with .cuda().'
        raise KernelError(bad_argument("a tensor in host memory was passed to a kernel", hint))
    streams.wait_for_producer(value, int(stream.handle) if stream else 0)
    array, is_copy = devicearray.auto_device(value, stream, copy, user_explicit)
    return _View(_typed_as(value, array)), is_copy


def _typed_as(owner: Any, array: Any) -> Any:
    """Restore a bfloat16 array's dtype.

    The CUDA array interface has no name for bfloat16. DLPack, which a GPU uses, has.
    """
    if array.dtype.kind != "V" or not str(getattr(owner, "dtype", "")).endswith("bfloat16"):
        return array
    return devicearray.DeviceNDArray(
        array.shape, array.strides, dtype_named("bfloat16"), array.stream, array.gpu_data
    )


def _type_by_interface(original: Callable[..., Any]) -> Callable[..., Any]:
    """Type an array by its CUDA array interface: DLPack would show the host memory."""

    def typeof_dlpack(method: Any, context: Any) -> Any:
        owner = getattr(method, "__self__", None)
        if not hasattr(owner, "__cuda_array_interface__"):
            return original(method, context)
        return _typed_as(owner, devicearray.auto_device(owner)[0])._numba_type_

    return typeof_dlpack


def _keep_names(original: Callable[..., None]) -> Callable[..., None]:
    def prepare(
        compiled: Any, type_: Any, given: Any, stream: Any, retr: Any, words: list[Any]
    ) -> None:
        if not isinstance(given, NamedArgument):
            return original(compiled, type_, given, stream, retr, words)
        name, value, start = given.name, given.value, len(words)
        if isinstance(value, tuple) and not compiled.extensions:
            fields = getattr(value, "_fields", ())
            parts = [f".{field}" for field in fields] or [f"[{i}]" for i in range(len(value))]
            if isinstance(type_, types.BaseTuple):
                value = [
                    NamedArgument(name + part, item)
                    for part, item in zip(parts, value, strict=True)
                ]
        try:
            original(compiled, type_, value, stream, retr, words)
        except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
            if not hasattr(error, "finding"):
                message = f"{compiled.py_func.__name__}: {name} cannot be passed as {type_}"
                with_finding(error, bad_argument(message, _hint(error)))
            raise
        for word in words[start:]:
            if isinstance(word, Pointer) and not word.name:
                word.name = name
                if isinstance(type_, types.Array) and not compiled.extensions:
                    check_array(f"{compiled.py_func.__name__}: {name}", type_, word.array)

    return prepare


def _hint(error: Exception) -> str:
    if "contiguous" in str(error):
        return "A host array must be contiguous. Copy all of it with cuda.to_device, then slice."
    if isinstance(error, NotImplementedError):
        return "A kernel takes numbers, arrays, records, and tuples of those."
    return "Convert it, or change the kernel's signature."


def install() -> None:
    """Make Numba's argument marshaling keep each array's name, and check its type."""
    dispatcher._Kernel._prepare_args = _keep_names(dispatcher._Kernel._prepare_args)
    devicearray._to_strided_memory_view = _view_on_device
    typeof._typeof_dlpack = _type_by_interface(typeof._typeof_dlpack)
