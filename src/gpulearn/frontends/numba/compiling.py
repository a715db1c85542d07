"""Has Numba's compiler keep line information, and keeps its PTX on disk."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from numba.cuda import dispatcher
from numba.cuda.cudadrv import nvvm

from gpulearn.storage import cached


def _with_lines(original: Callable[..., Any]) -> Callable[..., Any]:
    """Findings need lines. A build for a debugger has them already."""

    @functools.wraps(original)
    def compile_cuda(*arguments: Any, **options: Any) -> Any:
        options["lineinfo"] = options.get("lineinfo") or not options.get("debug")
        return original(*arguments, **options)

    return compile_cuda


def _cache_on_disk(original: Callable[..., bytes]) -> Callable[..., bytes]:
    def compile_ir(llvm_ir: Any, **options: Any) -> bytes:
        if "gen-lto" in options:  # not text
            return original(llvm_ir, **options)
        key = (llvm_ir, options, nvvm.NVVM().get_version(), nvvm.NVVM().get_ir_version())
        return cached("nvvm", key, lambda: original(llvm_ir, **options).decode()).encode()

    return compile_ir


def install() -> None:
    warnings.filterwarnings("ignore", ".*Could not find source for function")  # we asked for lines
    dispatcher.compile_cuda = _with_lines(dispatcher.compile_cuda)
    dispatcher.CUDADispatcher.enable_caching = lambda self: None  # its cache holds machine code
    nvvm.compile_ir = _cache_on_disk(nvvm.compile_ir)
