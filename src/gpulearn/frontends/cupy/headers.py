"""Where NVRTC finds the headers that CUDA C++ includes."""

from __future__ import annotations

import contextlib
import functools
import re
from importlib.machinery import PathFinder
from pathlib import Path

from cuda import pathfinder

# nvcc and Jitify have the standard headers, which NVRTC lacks. libcu++ has most of their content.
_STANDARD = (
    "algorithm array cassert cfloat climits cmath complex cstddef cstdint cstdlib functional "
    "limits tuple type_traits utility"
)
_INTEGERS = [f"{sign}int{size}_t" for sign in ("", "u") for size in (8, 16, 32, 64, "ptr")]
_C_LIBRARY = "assert float limits math stdbool stddef stdint stdio stdlib string inttypes"
_CONSTANTS = {
    "INFINITY": "__int_as_float(0x7f800000)",
    "NAN": "__int_as_float(0x7fffffff)",
    "FLT_MAX": "3.402823466e+38F",
    "FLT_MIN": "1.175494351e-38F",
    "FLT_EPSILON": "1.192092896e-07F",
    "DBL_MAX": "1.7976931348623157e+308",
    "DBL_EPSILON": "2.2204460492503131e-16",
    "M_PI": "3.14159265358979323846",
    "M_SQRT2": "1.41421356237309504880",
    "M_SQRT1_2": "0.70710678118654752440",
    "M_2_SQRTPI": "1.12837916709551257390",
}
PRELUDE = "gpulearn_standard.h"
STANDARD_HEADERS = {
    PRELUDE: "\n".join(
        [
            "#pragma once",
            *(f"#include <cuda/std/{it}>" for it in ("cstdint", "cfloat", "climits")),
            *(f"using cuda::std::{name};" for name in _INTEGERS),
            "namespace std { using namespace ::cuda::std; }",
            *(f"#ifndef {name}\n#define {name} {it}\n#endif" for name, it in _CONSTANTS.items()),
        ]
    ),
    **{
        name: f"#if __has_include(<cuda/std/{name}>)\n#include <cuda/std/{name}>\n#endif\n"
        for name in _STANDARD.split()
    },
    **{f"{name}.h": "" for name in _C_LIBRARY.split()},
    **dict.fromkeys(("cstdio", "cstring", "iostream", "cuda.h", "cuda_runtime.h"), ""),
}
_CUB = "cub/cub.cuh"
_OF_LIBRARIES = (
    "cupy cub thrust cuda nv crt cooperative_groups cooperative_groups.h mma.h cuda_fp16.h "
    "cuda_bf16.h cuda_pipeline.h curand_kernel.h"
)


def _inside(package: str, folder: str) -> list[Path]:
    """A folder of an installed package, found without importing it."""
    spec = PathFinder.find_spec(package)
    return [Path(root, folder) for root in (spec and spec.submodule_search_locations) or ()]


def _of_toolkit(library: str) -> list[Path]:
    with contextlib.suppress(RuntimeError, ValueError):
        if folder := pathfinder.find_nvidia_header_directory(library):
            return [Path(folder)]
    return []


@functools.cache
def folders() -> tuple[str, ...]:
    """In the order of search. CuPy's copy of CUB and libcu++ comes first, as it does on a card."""
    bundled = "_core/include/cupy/_cccl"
    found = [
        *(
            it
            for part in ("cub", "thrust", "libcudacxx")
            for it in _inside("cupy", f"{bundled}/{part}")
        ),
        *_inside("cupy", "_core/include"),
        *_of_toolkit("cudart"),
        *_of_toolkit("cccl"),
        # CUDA 12 keeps crt/, which <mma.h> needs, in the compiler's wheel.
        *_inside("nvidia", "cuda_nvcc/include"),
    ]
    return tuple(dict.fromkeys(str(folder) for folder in found if folder.is_dir()))


@functools.cache
def _cub_for_kernels() -> str:
    """Return <cub/cub.cuh> without its host-side parts, which NVRTC cannot compile."""
    header = next(path for folder in folders() if (path := Path(folder, _CUB)).is_file())
    for_kernels = r"^#include <cub/(?:block/|warp/|thread/|util_ptx|util_type).*\n"
    return "".join(re.findall(for_kernels, header.read_text(), re.MULTILINE))


def in_memory(*, hosted: bool) -> dict[str, str]:
    """The headers that NVRTC is handed as text."""
    given = dict(STANDARD_HEADERS) if hosted else {}
    if is_not_installed("cupy/complex.cuh"):
        given["cupy/complex.cuh"] = "#include <cuda/std/complex>\nusing cuda::std::complex;\n"
    if any(Path(folder, _CUB).is_file() for folder in folders()):
        given[_CUB] = _cub_for_kernels()
    return given


def is_users(file: str) -> bool:
    return Path(file).is_file() and not file.startswith(folders())


def is_not_installed(header: str) -> bool:
    """Whether a header that NVRTC did not find is a library's, rather than a slip in its name."""
    first = header.partition("/")[0]
    return first in _OF_LIBRARIES.split() and not any(Path(it, first).exists() for it in folders())


def how_to_install(header: str) -> str:
    """Say how to get a header for which `is_not_installed` holds."""
    if header.startswith("cupy/"):
        return "It comes with CuPy, which gpulearn[cu12] or gpulearn[cu13] installs"
    if header.startswith("curand"):
        return 'It comes with cuRAND: pip install "cuda-toolkit[curand]"'
    return "`gpulearn doctor` prints the command that installs it"
