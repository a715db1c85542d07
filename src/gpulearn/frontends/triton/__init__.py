"""Triton without a GPU: its own JIT and compiler, with a driver that launches on the emulator."""

from __future__ import annotations

import functools
import os

import triton
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import compiler
from triton.runtime import cache

from gpulearn.diagnostics.compilers import compiling
from gpulearn.frontends.triton import autotuning, benchmarks, driver, launches
from gpulearn.frontends.triton.driver import EmulatedDriver
from gpulearn.storage import cache_folder


@functools.cache
def install() -> None:
    triton.knobs.cache.dir = str(cache_folder() / "triton")
    triton.knobs.compilation.disable_line_info = False
    # This is every supported release's default, but 3.9 warns in each process unless it is set.
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")
    triton.runtime.driver.set_active(EmulatedDriver())
    autotuning.install()
    benchmarks.install_cublas()
    driver.install_descriptor_checks()
    launches.install()
    autotuning.install_build_reuse()
    benchmarks.install()
    triton.JITFunction._do_compile = compiling()(triton.JITFunction._do_compile)
    # Triton's key leaves out the file, so a kernel could be handed another file's line information.
    # Nor does it cover the checks that `descriptors` compiles in.
    by_text = compiler.ASTSource.hash
    compiler.ASTSource.hash = lambda source: (
        f"{by_text(source)}{source.fn.fn.__code__.co_filename}, with descriptor checks"
    )
    # The file's name goes into comments in the PTX, where ptxas refuses anything but ASCII.
    assemble = CUDABackend.make_cubin
    CUDABackend.make_cubin = lambda backend, ptx, *rest: assemble(
        backend, ptx.encode("ascii", "replace").decode(), *rest
    )


def warm_up() -> None:
    """Each process hashes Triton's own files, and asks ptxas for its version, once."""
    cache.triton_key()
    compiler.make_backend(triton.runtime.driver.active.get_current_target()).hash()
