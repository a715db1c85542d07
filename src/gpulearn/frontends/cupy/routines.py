"""Implements CuPy's array routines and `cupy.random`, where they differ from NumPy's.

Random numbers come from NumPy's generators: the distributions are CuPy's, and the values are not.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gpulearn.device import interop, streams
from gpulearn.device.emulated import current_device
from gpulearn.frontends.cupy import arrays, stream_order
from gpulearn.frontends.cupy.arrays import ndarray, on_device

# These ask about an array or a type, or work on the host, so their answers stay there.
_QUESTIONS = (
    "can_cast isscalar iscomplexobj isrealobj isfortran issubdtype may_share_memory shares_memory "
    "ndim shape size result_type iterable array_repr array_str array2string savetxt save savez "
    "savez_compressed"
)
_INDEXED = ("r_", "c_", "mgrid", "ogrid")

_TAKE_A_DTYPE = ("randint", "integers")


def array(
    obj: Any,
    dtype: Any = None,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    *,
    blocking: bool = False,
) -> ndarray:
    """Return a device array of the values, copying them from the host if they are there."""
    options: dict[str, Any] = {"order": order or "K", "ndmin": ndmin}
    if not isinstance(obj, ndarray) and hasattr(obj, "__cuda_array_interface__"):
        obj = arrays.from_interface(obj)
    if isinstance(obj, ndarray):
        return on_device(np.array)(obj, dtype, copy=copy or None, **options)
    if _holds_device_arrays(obj):
        return on_device(np.array)(obj, dtype, **options)
    values = np.array(obj, dtype, copy=None, **options)
    placed = arrays.place(values, keep_order=values.flags.f_contiguous)
    current_device().count_upload(placed.nbytes)
    stream_order.note_upload(placed, None, None, blocks=blocking)
    return placed


def _holds_device_arrays(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return any(_holds_device_arrays(item) for item in values if type(item) not in (int, float))
    return isinstance(values, ndarray)


def asarray(a: Any, dtype: Any = None, order: Any = None, **options: Any) -> ndarray:
    """Return a device array of the values, with no copy if they are on the device."""
    return array(a, dtype, order=order, **{"copy": False, **options})


def asnumpy(
    a: Any, stream: Any = None, order: Any = "C", out: Any = None, *, blocking: bool = True
) -> np.ndarray:
    """Return a host array of the values."""
    if hasattr(a, "__cuda_array_interface__"):
        return asarray(a).get(stream, order, out, blocking)
    return np.asarray(a, order=order)


def from_dlpack(source: Any, *, device: Any = None, copy: bool | None = None) -> ndarray:
    """Return a view of another library's device array."""
    streams.wait_for_producer(source, stream_order.stream_of(None))
    shared = interop.device_array(source)
    if shared is None:
        raise ValueError("The DLPack tensor is not on the device, or has been consumed")
    return array(shared, copy=copy)


def empty_like(
    prototype: Any, dtype: Any = None, order: Any = "K", subok: Any = None, shape: Any = None
) -> ndarray:
    """Return an uninitialized array, shaped and laid out like another."""
    shape, dtype = prototype.shape if shape is None else shape, dtype or prototype.dtype
    if order == "K" and shape == prototype.shape:
        return arrays.empty_laid_like(getattr(prototype, "_values", prototype), dtype)
    return arrays.empty(
        shape, dtype, "F" if order == "F" or (order == "A" and prototype.flags.fnc) else "C"
    )


def get_array_module(*values: Any) -> Any:
    """Return `cupy` if any value is a device array, and otherwise `numpy`."""
    return sys.modules["cupy"] if any(isinstance(value, ndarray) for value in values) else np


def fuse(function: Any = None, *, kernel_name: str | None = None) -> Any:
    """Return the function unfused. Like a fused function, it takes host arrays too."""
    if function is None:
        return fuse

    @functools.wraps(function)
    def fused(*arguments: Any) -> Any:
        if get_array_module(*arguments) is not np:
            return function(*arguments)
        result = function(
            *(array(value) if isinstance(value, np.ndarray) else value for value in arguments)
        )
        return tuple(map(asnumpy, result)) if isinstance(result, tuple) else asnumpy(result)

    return fused


class ufunc:
    """A NumPy ufunc that takes and returns device arrays."""

    def __init__(self, function: np.ufunc) -> None:
        self._function, self.name = function, function.__name__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return on_device(self._function)(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__name__":
            raise AttributeError(name)
        found = getattr(self._function, name)
        return on_device(found, allow_host=name == "at") if callable(found) else found


class _Indexed:
    def __init__(self, source: Any) -> None:
        self._get = on_device(source.__getitem__)

    def __getitem__(self, index: Any) -> Any:
        return self._get(index)


def _answered_on_host(function: Callable[..., Any]) -> Callable[..., Any]:
    def plain(value: Any) -> Any:
        return value._values if isinstance(value, ndarray) else value

    return lambda *given, **named: function(
        *map(plain, given), **{name: plain(value) for name, value in named.items()}
    )


def from_module(module: Any) -> Callable[[str], Any]:
    """Return a lookup of a NumPy or SciPy module's names, adapted to device arrays."""

    def find(name: str) -> Any:
        found = getattr(module, name)
        if isinstance(found, np.ufunc):
            return ufunc(found)
        if module is np and name in _INDEXED:
            return _Indexed(found)
        if module is np and name in _QUESTIONS.split():
            return _answered_on_host(found)
        if callable(found) and not isinstance(found, type):
            return functools.wraps(found)(on_device(found))
        return found

    return find


NAMES = {
    **{
        routine.__name__: routine
        for routine in (array, asarray, asnumpy, empty_like, from_dlpack, fuse, ufunc)
    },
    "get_array_module": get_array_module,
    "asanyarray": asarray,
    "fromDlpack": from_dlpack,
    "empty": arrays.empty,
    "vectorize": lambda *given, **named: on_device(np.vectorize(*given, **named)),
    "memoize": lambda for_each_device=False: functools.cache,
    # NumPy 2 dropped these names, and CuPy kept them.
    **{"Inf": np.inf, "Infinity": np.inf, "infty": np.inf, "NINF": -np.inf, "PINF": np.inf},
    **{"NaN": np.nan, "NAN": np.nan, "float_": np.float64, "complex_": np.complex128},
    **{"product": on_device(np.prod), "round_": on_device(np.round)},
}


def _sampler(generator: Any, name: str) -> Callable[..., Any]:
    """Adapt a NumPy sampler to device arrays, and to the `dtype` that CuPy's takes."""
    draw = getattr(generator, name)

    def sample(*arguments: Any, dtype: Any = None, **options: Any) -> Any:
        takes_dtype = name in _TAKE_A_DTYPE or "out" in options
        if dtype is not None and takes_dtype:
            options["dtype"] = dtype
        values = draw(*arguments, **options)
        return values if values is None or isinstance(values, bytes) else np.asarray(values, dtype)

    return on_device(sample, allow_host=True)


class _Samplers:
    _generator: Any

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return _sampler(self._generator, name)


class RandomState(_Samplers):
    """CuPy's legacy random generator."""

    def __init__(self, seed: Any = None, method: Any = None) -> None:
        self._generator = np.random.RandomState()
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        """Seed the generator. The seed may have 64 bits."""
        self._generator.seed(None if seed is None else divmod(int(seed), 1 << 32))


class Generator(_Samplers):
    """CuPy's random generator, and each of its bit generators."""

    def __init__(self, seed: Any = None) -> None:
        self._generator = np.random.default_rng(getattr(seed, "_generator", seed))


_states = [RandomState()]


def find(name: str) -> Callable[..., Any]:
    """Return a function of `cupy.random`, which uses the global generator."""
    name = "random_sample" if name in ("sample", "ranf") else name
    getattr(_states[0], name)
    return lambda *arguments, **options: getattr(_states[0], name)(*arguments, **options)


RANDOM_NAMES = {
    "RandomState": RandomState,
    **dict.fromkeys(("Generator", "default_rng", "XORWOW", "MRG32k3a", "Philox4x3210"), Generator),
    "get_random_state": lambda: _states[0],
    "set_random_state": lambda state: _states.__setitem__(0, state),
}
