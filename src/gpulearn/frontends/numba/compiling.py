"""Has Numba's compiler keep line information, and keeps its PTX on disk."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from numba.cuda import debuginfo, dispatcher
from numba.cuda.cudadrv import nvvm

from gpulearn.storage import cached

# Line information brings this flag. The linker refuses it unless its rule is the same as NVRTC's.
_VERSION_RULES = ('i32 2, !"Debug Info Version"', 'i32 1, !"Debug Info Version"')


def _with_lines(original: Callable[..., Any]) -> Callable[..., Any]:
    """Findings need lines. A build for a debugger has them already."""

    @functools.wraps(original)
    def compile_cuda(*arguments: Any, **options: Any) -> Any:
        options["lineinfo"] = options.get("lineinfo") or not options.get("debug")
        return original(*arguments, **options)

    return compile_cuda


def _without_types(original: Callable[..., Any]) -> Callable[..., Any]:
    """Lines alone need no types, and Numba fails to describe some, such as a tuple of ()."""

    def var_type(builder: Any, *arguments: Any, **options: Any) -> Any:
        if builder.emission_kind != "DebugDirectivesOnly":
            return original(builder, *arguments, **options)
        return builder.module.add_debug_info("DIBasicType", {"name": "any"})

    return var_type


def _cache_on_disk(original: Callable[..., bytes]) -> Callable[..., bytes]:
    def compile_ir(llvm_ir: Any, **options: Any) -> bytes:
        if "gen-lto" in options:  # only for listings of linked code, and not text
            modules = [llvm_ir] if isinstance(llvm_ir, str) else llvm_ir
            return original([it.replace(*_VERSION_RULES) for it in modules], **options)
        key = (llvm_ir, options, nvvm.NVVM().get_version(), nvvm.NVVM().get_ir_version())
        return cached("nvvm", key, lambda: original(llvm_ir, **options).decode()).encode()

    return compile_ir


def install() -> None:
    warnings.filterwarnings("ignore", ".*Could not find source for function")  # we asked for lines
    dispatcher.compile_cuda = _with_lines(dispatcher.compile_cuda)
    debuginfo.CUDADIBuilder._var_type = _without_types(debuginfo.CUDADIBuilder._var_type)
    nvvm.compile_ir = _cache_on_disk(nvvm.compile_ir)
