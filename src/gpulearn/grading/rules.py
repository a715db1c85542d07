"""Holds an answer to "your own kernel did the work", from what the emulator saw it do."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from gpulearn.emulator.lanes import Mask
from gpulearn.emulator.memory import Bytes, poisoned
from gpulearn.findings import Finding
from gpulearn.grading.folder import LANGUAGES
from gpulearn.workers.mirror import Mirror, Selection

FILLERS = (0, 1, -1, np.inf, -np.inf)  # what a buffer may be filled with before a kernel reads it
MAX_INDEX = 1 << 20
OWN_WORK = (
    "The arithmetic must happen in your kernel. Libraries may allocate, copy and fill arrays."
)


def _broken(message: str) -> Finding:
    return Finding("broken-rule", message, hint=OWN_WORK)


def check_launches(mirror: Mirror, language: str) -> Finding | None:
    kernels = [report.launch.kernel for report in mirror.reports]
    if not kernels:
        return _broken(f"no {LANGUAGES[language]} kernel was launched")
    for kernel in kernels:
        if kernel.language != language:
            return _broken(f"{kernel.name} is not written in {LANGUAGES[language]}")
    return None


def check_authorship(
    mirror: Mirror, inputs: Mapping[str, np.ndarray], results: Mapping[str, np.ndarray]
) -> Finding | None:
    """For right numbers: kernels wrote them, from the inputs and nothing worked out elsewhere."""
    # Zeros are credited too, since they may date from a fill.
    left = [(data.tobytes(), written | (data == 0)) for data, written in mirror.results.values()]
    for name, values in results.items():
        # A result may be cut from a padded array, and then its rows lie apart.
        width = values.shape[-1] if values.ndim > 1 and values.shape[-1] > 1 else values.size
        if not all(_was_written(left, row) for row in values.reshape(-1, width)):
            return _broken(f"the numbers in `{name}` are right, but your kernel did not write them")
    dtypes: set[np.dtype] = {
        np.dtype(np.float32),
        np.dtype(np.float64),
        *(it.dtype for it in inputs.values()),
    }
    with np.errstate(all="ignore"):
        allowed, read = _pool(np.array(FILLERS), *inputs.values()), _pool()
        for uploads, outputs in mirror.flow:
            if not all(_is_explained(data, mask, dtypes, allowed) for data, mask in uploads):
                return _broken("your kernel reads numbers that were worked out somewhere else")
            read = _pool(read, *_all_values(uploads, dtypes))
            allowed = _pool(allowed, *_all_values(outputs, dtypes))  # the host may copy them about
    for name, values in inputs.items():
        if not np.isin(_pool(values), read).all():
            return _broken(f"your kernel does not read all of `{name}`")
    return None


def _pool(*arrays: np.ndarray) -> np.ndarray:
    return np.concatenate([np.empty(0), *(array.astype(np.float64).ravel() for array in arrays)])


def _was_written(left: list[tuple[bytes, Mask]], values: np.ndarray) -> bool:
    """Whether these bytes lie somewhere as a kernel left them."""
    wanted = values.tobytes()
    for content, credited in left:
        start = content.find(wanted)
        while start >= 0:
            if credited[start : start + len(wanted)].all():
                return True
            start = content.find(wanted, start + 1)
    return False


def _values(data: Bytes, mask: Mask, dtype: np.dtype) -> np.ndarray:
    """The elements that the mask touches, less those that are unset: another check reports them."""
    whole = data.size - data.size % dtype.itemsize
    touched = mask[:whole].reshape(-1, dtype.itemsize).any(axis=1)
    is_set = (data[:whole] != poisoned(whole)).reshape(-1, dtype.itemsize).any(axis=1)
    return data[:whole].view(dtype)[touched & is_set]


def _all_values(arrays: Iterable[Selection], dtypes: set[np.dtype]) -> Iterator[np.ndarray]:
    return (_values(data, mask, dtype) for data, mask in arrays for dtype in dtypes)


def _is_explained(data: Bytes, mask: Mask, dtypes: set[np.dtype], allowed: np.ndarray) -> bool:
    """As some type, the bytes are inputs, fillers and kernels' results, or sizes and indices."""
    for dtype in (*dtypes, np.dtype(np.int32)):
        if data.size % dtype.itemsize == 0:
            values = _values(data, mask, dtype).astype(np.float64)
            is_index = dtype == np.int32 and (np.abs(values) < MAX_INDEX).all()
            if is_index or np.isin(values, allowed).all():
                return True
    return False
