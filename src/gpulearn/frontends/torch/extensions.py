"""Refuses CUDA sources in `torch.utils.cpp_extension`, whose launches from C++ cannot be
intercepted.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch.utils import cpp_extension

from gpulearn.diagnostics.exceptions import unsupported


def _host_only(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def checked(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(load).bind(*args, **kwargs).arguments
        files = given.get("sources", ())
        files = files if isinstance(files, list | tuple) else [files]
        has_kernels = any(str(file).endswith((".cu", ".cuh")) for file in files)
        if has_kernels or given.get("cuda_sources") or given.get("with_cuda"):
            raise unsupported(
                f"CUDA C++ through {load.__name__}. Give the __global__ function to "
                "cupy.RawKernel, and pass it cupy.asarray(tensor)"
            )
        return load(*args, **kwargs)

    return checked


def install() -> None:
    """Wrap `load` and `load_inline`."""
    cpp_extension.load = _host_only(cpp_extension.load)
    cpp_extension.load_inline = _host_only(cpp_extension.load_inline)
