"""Runs Numba's own dispatcher, compiler and device arrays over an emulated driver."""

from __future__ import annotations

import functools
import warnings

import numpy as np
from numba import cuda

from gpulearn.frontends.numba import (
    arguments,
    array_names,
    compiler,
    driver,
    instrumentation,
    kernels,
    launch_errors,
    loading,
)


@functools.cache
def install() -> None:
    """Connect Numba to the emulated device."""
    for part in (
        driver,
        compiler,
        instrumentation,
        array_names,
        loading,
        arguments,
        launch_errors,
        kernels,
    ):
        part.install()


def warm_up() -> None:
    """Compile a kernel, since Numba loads most of its compiler during the first compilation."""

    def nothing(x: np.ndarray) -> None:
        x[cuda.grid(1)] += x[0] * cuda.threadIdx.x

    with warnings.catch_warnings(action="ignore"):
        cuda.jit("void(float32[::1])")(nothing)
