"""Implements `cupyx`: timers, profiler ranges, pinned arrays, scatters and SciPy's routines."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from gpulearn.device.emulated import warn_about_times
from gpulearn.device.pinned_memory import watched
from gpulearn.frontends.cupy import memory, missing, routines
from gpulearn.frontends.cupy.arrays import on_device

# These take and give plain arrays. Sparse matrices and interpolators are objects, and do not.
_FROM_SCIPY = ("fft", "fftpack", "linalg", "ndimage", "signal", "special")
_PACKAGES = "cusolver cusparse cutensor distributed jit lapack linalg optimizing scipy signal time"
_LACKING = (
    f"{_PACKAGES} DeviceSynchronized GeneralizedUFunc allow_synchronize [gs]eterr errstate "
    "get_runtime_info"
)


@dataclass(repr=False)
class Timing:
    """The result of `benchmark`."""

    name: str
    cpu_times: np.ndarray
    gpu_times: np.ndarray

    def to_str(self, show_gpu: bool = False) -> str:
        return f"{self.name:<20}:    emulated: {self.cpu_times[0] * 1e6:9.3f} us"

    __repr__ = to_str


def benchmark(
    func: Callable[..., Any],
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
    n_repeat: int = 1,
    *,
    name: str | None = None,
    **limits: Any,
) -> Timing:
    """Call a function once, and return the emulator's time. More calls would tell no more."""
    warn_about_times()
    start = time.perf_counter()
    func(*args, **kwargs or {})
    times = np.array([time.perf_counter() - start])
    return Timing(name or str(getattr(func, "__name__", func)), times, times[None])


@contextlib.contextmanager
def marked_range(*arguments: Any, **options: Any) -> Iterator[None]:
    """Do nothing: there is no profiler to see the range."""
    yield


def empty_pinned(shape: Any, dtype: Any = float, order: Any = "C") -> np.ndarray:
    """Return a NumPy array in pinned memory."""
    size = np.broadcast_to(np.empty((), dtype), shape).nbytes
    return watched(np.ndarray(shape, dtype, memory.PinnedMemoryPointer(size), order=order))


def empty_like_pinned(
    a: Any, dtype: Any = None, order: Any = "K", subok: Any = None, shape: Any = None
) -> np.ndarray:
    """Return a NumPy array in pinned memory, shaped like another."""
    layout = "F" if order == "F" or (order in "KA" and a.flags.fnc) else "C"
    return empty_pinned(a.shape if shape is None else shape, dtype or a.dtype, layout)


def fill(module: ModuleType) -> None:
    """Populate one of cupyx's modules, as it is imported."""
    name = module.__name__
    part = name.removeprefix("cupyx.scipy.")
    if name == "cupyx":
        scatters = {"scatter_add": np.add, "scatter_max": np.maximum, "scatter_min": np.minimum}
        names = {
            **{
                alias: on_device(function.at, allow_host=True)
                for alias, function in scatters.items()
            },
            # Pinned memory starts as zeros.
            **dict.fromkeys(("empty_pinned", "zeros_pinned"), empty_pinned),
            **dict.fromkeys(("empty_like_pinned", "zeros_like_pinned"), empty_like_pinned),
            "rsqrt": on_device(lambda x: 1 / np.sqrt(x)),
        }
        missing.fill(module, names, _LACKING, _submodules(name, ("profiler", "scipy", "time")))
    elif name in ("cupyx.profiler", "cupyx.time"):
        names = {"benchmark": benchmark, "repeat": benchmark}
        missing.fill(module, names | dict.fromkeys(("time_range", "profile"), marked_range))
    elif name == "cupyx.scipy":
        missing.fill(module, {}, r"\w+", _submodules(name, _FROM_SCIPY))
    elif part in _FROM_SCIPY and importlib.util.find_spec("scipy"):
        missing.fill(
            module, {}, r"\w+", routines.from_module(importlib.import_module(f"scipy.{part}"))
        )
    elif part in _FROM_SCIPY:
        missing.fill(
            module,
            {},
            find=lambda routine: missing.Missing(f"{name}.{routine} unless SciPy is installed"),
        )
    elif name.split(".")[1] in _PACKAGES.split():
        missing.fill(module, {}, r"\w+")
    else:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def _submodules(package: str, names: tuple[str, ...]) -> Callable[[str], ModuleType]:
    def find(name: str) -> ModuleType:
        if name not in names:
            raise AttributeError(name)
        return importlib.import_module(f"{package}.{name}")

    return find
