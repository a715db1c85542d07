"""Tracks pinned host memory, with NumPy arrays that tell the schedule when the host uses them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpulearn import user_code
from gpulearn.device.emulated import current_device
from gpulearn.sanitizer.streams import BufferView

# NumPy functions that do not read an array's values, besides those that return a view of it.
_METADATA = {"shape", "ndim", "size", "result_type", "can_cast", "iscomplexobj", "isrealobj"}
_METADATA |= {"shares_memory", "may_share_memory"}
_IN_PLACE = {"copyto", "put", "putmask", "place", "fill_diagonal", "fill", "sort"}
_sizes: dict[int, int] = {}  # of each pinned block, by its address


def pin(address: int, size: int) -> None:
    """Record that a block of host memory is pinned."""
    _sizes[address] = size


def unpin(address: int) -> None:
    """Record that a block is no longer pinned, and forget its uses."""
    _sizes.pop(address, None)
    current_device().forget_uses(address)


def region_at(
    address: int, shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int
) -> BufferView | None:
    """Return the region of a view of host memory, or None if that memory is pageable."""
    for start, size in list(_sizes.items()):
        if start <= address < start + size:
            return BufferView(start, address - start, shape, strides, itemsize)
    return None


def region_of(array: np.ndarray) -> BufferView | None:
    """Return the region of a NumPy array, or None if its memory is pageable."""
    return region_at(array.ctypes.data, array.shape, array.strides, array.itemsize)


def watched(array: np.ndarray) -> np.ndarray:
    """Return a view of a pinned array whose uses are checked, if streams are being checked."""
    return array.view(PinnedArray) if current_device().schedule else array


def _note(array: np.ndarray, *, writes: bool) -> None:
    if (schedule := current_device().schedule) and (region := region_of(array)):
        schedule.host_uses(region, writes=writes, location=user_code.blamed_location())


def _arrays_in(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif type(value) in (list, tuple):
        for item in value:
            yield from _arrays_in(item)


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.view(np.ndarray) if isinstance(value, PinnedArray) else value


def _call(function: Callable[..., Any], arguments: Any, options: dict[str, Any]) -> Any:
    """Call a NumPy function or method on plain arrays, and note what it read and wrote."""
    named = [value for key, value in options.items() if key != "out"]
    name, inputs = function.__name__, list(_arrays_in([*arguments, *named]))
    result = function(*_plain(arguments), **{key: _plain(v) for key, v in options.items()})
    written = list(_arrays_in(options.get("out")))
    if name in _IN_PLACE and result is None and inputs:
        written.append(inputs.pop(0))
    for array in written:
        _note(array, writes=True)
    if len(written) == 1 and result is not None:
        result = written[0]  # so that `a += 1` keeps its array
    elif any(np.may_share_memory(out, array) for out in _arrays_in(result) for array in inputs):
        if isinstance(result, np.ndarray):
            return watched(result)
        return type(result)(map(watched, result))
    for array in () if name in _METADATA or name.endswith("_like") else inputs:
        _note(array, writes=False)
    return result


def _method(name: str) -> Callable[..., Any]:
    return lambda *arguments, **options: _call(getattr(np.ndarray, name), arguments, options)


class PinnedArray(np.ndarray):
    """A NumPy array that tells the schedule of each read and write.

    `np.asarray` and the buffer protocol get past these hooks, so such a use is missed.
    """

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return _call(getattr(ufunc, method), inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _call(function, arguments, options)

    def _note_selection(self, index: Any, *, writes: bool) -> None:
        """Note the use of a slice or an element. An index array is not followed."""
        index = index if isinstance(index, tuple) else (index,)
        view = _plain(self)[index if any(part is ... for part in index) else (*index, ...)]
        _note(view, writes=writes)

    def __getitem__(self, index: Any) -> Any:
        result = super().__getitem__(index)
        if not isinstance(result, np.ndarray | np.void):  # a view has read nothing yet
            self._note_selection(index, writes=False)
        return result

    def __setitem__(self, index: Any, value: Any) -> None:
        _plain(self)[index] = _plain(value)
        if self.dtype.fields is None:
            self._note_selection(index, writes=True)
        if isinstance(value, PinnedArray):
            _note(value, writes=False)

    copy, astype, flatten, dot = map(_method, ("copy", "astype", "flatten", "dot"))
    tolist, tobytes, argmax, argmin = map(_method, ("tolist", "tobytes", "argmax", "argmin"))
    fill, sort, __repr__, __str__ = map(_method, ("fill", "sort", "__repr__", "__str__"))
