"""Implements CuPy's fills and copies for placeholders.

Any other use of their data ends the process.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gpulearn.device import placeholders
from gpulearn.frontends.cupy import arrays, routines
from gpulearn.frontends.cupy.arrays import ndarray


def _is_placeholder(array: object) -> bool:
    limit = placeholders.LARGEST_REAL_BYTES
    return isinstance(array, ndarray) and array._allocation.data.size > limit


def _assign(target: ndarray, index: Any, value: Any, assign: Callable[..., None]) -> None:
    record = placeholders.record()
    record.read.update(array._allocation.slot for array in [value] if _is_placeholder(array))
    record.written.update(array._allocation.slot for array in [target] if _is_placeholder(array))
    record.note_operation()
    if not (_is_placeholder(target) or _is_placeholder(value)):
        assign(target, index, value)


def _filled(array: ndarray, value: Any) -> ndarray:
    array[...] = value
    return array


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> ndarray:
    dtype = dtype or getattr(fill_value, "dtype", None) or np.asarray(fill_value).dtype
    return _filled(arrays.empty(shape, dtype, order), fill_value)


def _copy(array: ndarray, order: Any = "C") -> ndarray:
    return _filled(routines.empty_like(array, order=order), array)


def _filling(make: Callable[..., ndarray], value: int) -> Callable[..., ndarray]:
    return lambda *arguments, **options: _filled(make(*arguments, **options), value)


def install() -> None:
    """Replace CuPy's fills and copies with versions that accept placeholders."""
    assign = ndarray.__setitem__
    methods = {
        "__setitem__": lambda target, index, value: _assign(target, index, value, assign),
        "fill": lambda array, value: array.__setitem__(..., value),
        "copy": _copy,
    }
    for name, method in methods.items():
        setattr(ndarray, name, method)
    vars(sys.modules["cupy"]).update(
        zeros=_filling(arrays.empty, 0),
        ones=_filling(arrays.empty, 1),
        zeros_like=_filling(routines.empty_like, 0),
        ones_like=_filling(routines.empty_like, 1),
        full=_full,
    )
