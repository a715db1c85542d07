"""The names in the stand-in `cupy` module and its submodules."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any, Self

import numpy as np

from gpulearn.frontends import device as card
from gpulearn.frontends.cupy import arrays, compiler, kernels
from gpulearn.frontends.cupy.arrays import ndarray, on_device
from gpulearn.frontends.device import current_device
from gpulearn.frontends.failures import unsupported

# CuPy's own names that NumPy does not have, and that the stand-in lacks too.
_MISSING = ("ElementwiseKernel", "ReductionKernel", "fuse", "get_default_memory_pool", "memoize")


def array(values: Any, dtype: Any = None, *, copy: bool = True, order: Any = "K") -> ndarray:
    if not isinstance(values, ndarray) and hasattr(values, "__cuda_array_interface__"):
        values = arrays.from_interface(values)
    if isinstance(values, ndarray):
        return on_device(np.array)(values, dtype, copy=copy or None, order=order or "K")
    if isinstance(values, list | tuple) and any(isinstance(item, ndarray) for item in values):
        return on_device(np.array)(values, dtype)
    placed = arrays.place(np.array(values, dtype, copy=None, order=order or "K"))
    current_device().count_upload(placed.nbytes)
    return placed


def asarray(values: Any, dtype: Any = None, order: Any = None) -> ndarray:
    return array(values, dtype, copy=False, order=order)


def asnumpy(values: Any, stream: Any = None, order: Any = "C") -> np.ndarray:
    return values.get(order=order) if isinstance(values, ndarray) else np.asarray(values)


def empty_like(model: ndarray, dtype: Any = None, order: Any = "K", shape: Any = None) -> ndarray:
    layout = "F" if order == "F" or (order == "K" and model.flags.fnc) else "C"
    return arrays.empty(model.shape if shape is None else shape, dtype or model.dtype, layout)


class _Context:
    """A device or a stream. There is one of the first, and work runs in the order it is issued."""

    id = ptr = 0
    done = True

    def __init__(self, *arguments: Any, **options: Any) -> None: ...

    def __getattr__(self, name: str) -> Any:
        return _fallback(f"cupy.cuda.{type(self).__name__}", None)(name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None: ...

    def use(self) -> Self:
        return self

    def synchronize(self) -> None:
        current_device().count_sync()


class Device(_Context):
    compute_capability = "{}{}".format(*card.COMPUTE_CAPABILITY)

    @property
    def attributes(self) -> dict[str, int]:
        return _Facts((_camel(name), value) for name, value in card.ATTRIBUTES.items())

    @property
    def mem_info(self) -> tuple[int, int]:
        return current_device().free_bytes, card.TOTAL_MEMORY


class _Facts(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise unsupported(f"the device attribute {name}")


def _camel(name: str) -> str:
    return name.title().replace("_", "").replace("Multiprocessor", "MultiProcessor")


def get_device_properties(device: int) -> dict[str, Any]:
    facts = _Facts(
        (name[0].lower() + name[1:], value) for name, value in Device().attributes.items()
    )
    major, minor = card.COMPUTE_CAPABILITY
    facts.update(
        name=card.NAME.encode(), major=major, minor=minor, totalGlobalMem=card.TOTAL_MEMORY
    )
    facts["sharedMemPerBlock"] = card.ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK"]
    return facts


class Event(_Context):
    def record(self, stream: Any = None) -> None:
        self.time = time.perf_counter()


class Stream(_Context):
    null: Stream

    def record(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def wait_event(self, event: Event) -> None: ...


Stream.null = Stream()


def get_elapsed_time(start: Event, end: Event) -> float:
    card.warn_about_times()
    return (end.time - start.time) * 1000


def _random(generator: Any, name: str) -> Callable[..., Any]:
    """CuPy's samplers take a `dtype` where NumPy's do not."""

    def sample(*arguments: Any, dtype: Any = None, **options: Any) -> Any:
        values = getattr(generator, name)(*arguments, **options)
        return None if values is None else arrays.place(np.asarray(values, dtype))

    return sample


class Generator:
    def __init__(self, seed: Any = None) -> None:
        self._generator = np.random.default_rng(seed)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return _random(self._generator, name)


def _from_numpy(module: Any) -> Callable[[str], Any]:
    def find(name: str) -> Any:
        found = getattr(module, name)
        return on_device(found) if callable(found) and not isinstance(found, type) else found

    return find


def _on_host(name: str) -> Callable[..., Any]:
    check = getattr(np.testing, name)
    return lambda x, y, *arguments, **options: check(asnumpy(x), asnumpy(y), *arguments, **options)


def _fallback(module: str, find: Callable[[str], Any] | None) -> Callable[[str], Any]:
    """A module's `__getattr__`, for the names that it was not given."""

    def lookup(name: str) -> Any:
        if name.startswith("_"):  # tools probe every module for names such as __file__
            raise AttributeError(f"module '{module}' has no attribute '{name}'")
        if find is None or name in _MISSING:
            raise unsupported(f"{module}.{name}")
        return find(name)

    return lookup


def _module(name: str, find: Callable[[str], Any] | None = None, **names: Any) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(names, __getattr__=_fallback(name, find))
    return module


def populate(cupy: ModuleType) -> None:
    for name in [name for name in vars(cupy) if not name.startswith("__")]:
        delattr(cupy, name)
    state = np.random.RandomState()
    runtime: dict[str, Any] = {
        "deviceSynchronize": Device().synchronize,
        "getDeviceCount": lambda: 1,
        "getDevice": lambda: 0,
        "getDeviceProperties": get_device_properties,
    }
    cuda = _module(
        "cupy.cuda",
        Device=Device,
        Event=Event,
        Stream=Stream,
        is_available=lambda: True,
        get_current_stream=lambda: Stream.null,
        get_elapsed_time=get_elapsed_time,
        runtime=_module("cupy.cuda.runtime", **runtime),
        memory=_module("cupy.cuda.memory", OutOfMemoryError=arrays.OutOfMemoryError),
        compiler=_module("cupy.cuda.compiler", CompileException=compiler.CompileException),
    )
    ndarray.device = Device()
    vars(cupy).update(
        __getattr__=_fallback("cupy", _from_numpy(np)),
        ndarray=ndarray,
        RawKernel=kernels.RawKernel,
        RawModule=kernels.RawModule,
        array=array,
        asarray=asarray,
        asanyarray=asarray,
        asnumpy=asnumpy,
        from_dlpack=arrays.from_interface,
        empty=arrays.empty,
        empty_like=empty_like,
        is_available=lambda: True,
        get_array_module=lambda *values: (
            cupy if any(isinstance(v, ndarray) for v in values) else np
        ),
        cuda=cuda,
        linalg=_module("cupy.linalg", _from_numpy(np.linalg)),
        fft=_module("cupy.fft", _from_numpy(np.fft)),
        random=_module("cupy.random", lambda name: _random(state, name), default_rng=Generator),
        testing=_module("cupy.testing", _on_host),
    )
