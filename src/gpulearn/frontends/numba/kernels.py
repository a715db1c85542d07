"""Takes a compiled Numba kernel, at its launch, to the emulator."""

from __future__ import annotations

import ctypes
import functools
import inspect
import struct
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.cuda import config, cudaimpl, dispatcher, types
from numba.cuda.cudadrv import devicearray, nvvm
from numba.cuda.typing import typeof

from gpulearn.emulator.launch import Array, Kernel, Launch
from gpulearn.findings import KernelError
from gpulearn.frontends import sources
from gpulearn.frontends.device import current_device
from gpulearn.frontends.failures import bad_argument
from gpulearn.ptx.parser import parse
from gpulearn.storage import cached

_shared_arrays: dict[str, Array] = {}  # by PTX symbol, which is unique in a process


def _compile_plainly(original: Callable[..., Any]) -> Callable[..., Any]:
    """Always with line information, and never for a debugger: the emulator's checks replace it."""

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        options |= {"lineinfo": True, "debug": False, "lto": False}
        options.get("nvvm_options", {}).pop("g", None)
        return original(*arguments, **options)

    return wrapper


def _cache_on_disk(original: Callable[..., bytes]) -> Callable[..., bytes]:
    def compile_ir(llvm_ir: Any, **options: Any) -> bytes:
        key = (llvm_ir, options, nvvm.NVVM().get_version(), nvvm.NVVM().get_ir_version())
        return cached("nvvm", key, lambda: original(llvm_ir, **options).decode()).encode()

    return compile_ir


def _remember_names(original: Callable[..., Any]) -> Callable[..., Any]:
    """PTX has lost a shared array's name and shape. The statement being lowered still has them."""

    def generic_array(context: Any, builder: Any, **facts: Any) -> Any:
        frame: Any = sys._getframe()
        while frame and frame.f_code.co_name != "lower_assign":
            frame = frame.f_back
        name = frame.f_locals["inst"].target.unversioned_name if frame else "$"
        if not name.startswith("$") and hasattr(facts["dtype"], "bitwidth"):
            shape = tuple(extent for extent in facts["shape"] if extent)
            symbol, itemsize = facts["symbol_name"], facts["dtype"].bitwidth // 8
            _shared_arrays[symbol] = Array(name, shape, itemsize, symbol=symbol)
        return original(context, builder, **facts)

    return generic_array


@dataclass
class _View:
    """What Numba wants to know of an array argument. It keeps a temporary copy alive."""

    array: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.array._strided_memory_view_shim, name)


def _view_on_device(
    value: Any, stream: Any = 0, copy: bool = True, user_explicit: bool = False
) -> tuple[_View, bool]:
    if type(value).__module__.startswith("torch") and not value.is_cuda:
        hint = 'Make the tensor with device="cuda", or move it with .cuda().'
        raise KernelError(bad_argument("a tensor in host memory was passed to a kernel", hint))
    array, is_copy = devicearray.auto_device(value, stream, copy, user_explicit)
    return _View(array), is_copy


def _type_by_interface(original: Callable[..., Any]) -> Callable[..., Any]:
    """DLPack would show the host memory behind an emulated array, so use its other interface."""

    def typeof_dlpack(method: Any, context: Any) -> Any:
        owner = getattr(method, "__self__", None)
        if not hasattr(owner, "__cuda_array_interface__"):
            return original(method, context)
        return devicearray.auto_device(owner)[0]._numba_type_

    return typeof_dlpack


@functools.lru_cache(maxsize=256)
def _describe(compiled: Any) -> Kernel:
    ptx, function = compiled._codelibrary.get_asm_str(), compiled.py_func
    files = sources.python_sources(parse(ptx).files, function.__code__.co_filename)
    arrays = tuple(array for symbol, array in _shared_arrays.items() if symbol in ptx)
    return Kernel(ptx, compiled.entry_name, function.__name__, "numba", files, arrays)


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, bool | np.bool_):
        return struct.pack("?", value)
    if isinstance(value, ctypes._SimpleCData):
        return bytes(value)
    return struct.pack("<Q", int(value) % 2**64)


def _launch(
    compiled: Any, values: Any, grid: Any, block: Any, stream: Any = 0, shared_bytes: int = 0
) -> None:
    kernel = _describe(compiled)
    names = inspect.signature(compiled.py_func).parameters
    copies_back: list[Callable[[], Any]] = []
    arguments: list[bytes] = []
    arrays = []
    for name, type_, value in zip(names, compiled.argument_types, values, strict=True):
        words: list[Any] = []
        compiled._prepare_args(type_, value, stream, copies_back, words)
        arguments += map(_as_bytes, words)
        if isinstance(type_, types.Array):
            itemsize, address, *extents = map(int, words[3:])
            shape, strides = tuple(extents[: type_.ndim]), tuple(extents[type_.ndim :])
            strides = () if type_.layout == "C" else strides
            arrays.append(Array(name, shape, itemsize, address, strides=strides))
    grid, block = (tuple(map(int, extent)) for extent in (grid, block))
    caller = sources.here()
    current_device().launch(
        Launch(kernel, grid, block, tuple(arguments), shared_bytes, tuple(arrays), caller)
    )
    for copy_back in copies_back:
        copy_back()


def _threads_for_forall(forall: Any, specialized: Any) -> int:
    return int(forall.thread_per_block) or 256


def install() -> None:
    config.CUDA_LOW_OCCUPANCY_WARNINGS = False  # grids that suit an emulator are all small
    warnings.filterwarnings("ignore", ".*Could not find source for function")  # we asked for lines
    dispatcher.compile_cuda = _compile_plainly(dispatcher.compile_cuda)
    dispatcher._Kernel.__init__ = _compile_plainly(dispatcher._Kernel.__init__)
    dispatcher._Kernel.bind = lambda compiled: None
    dispatcher._Kernel.launch = _launch
    dispatcher.CUDADispatcher.enable_caching = lambda self: None  # its cache holds machine code
    dispatcher.ForAll._compute_thread_per_block = _threads_for_forall
    nvvm.compile_ir = _cache_on_disk(nvvm.compile_ir)
    cudaimpl._generic_array = _remember_names(cudaimpl._generic_array)
    devicearray._to_strided_memory_view = _view_on_device
    typeof._typeof_dlpack = _type_by_interface(typeof._typeof_dlpack)
