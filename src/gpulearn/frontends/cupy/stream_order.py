"""Tells the device's schedule, if it has one, what each of CuPy's array operations queues."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpulearn.device import pinned_memory, streams
from gpulearn.device.emulated import current_device
from gpulearn.sanitizer.streams import BufferView

_IN_PLACE = {"fill", "sort", "partition", "put", "putmask", "place", "copyto", "fill_diagonal"}
_IN_PLACE |= {"shuffle", "at"}
# These may use only some of their first argument. To guess would raise false alarms.
_PARTIAL = {"__getitem__", "take", "take_along_axis", "compress", "put", "putmask", "place", "at"}
_PARTIAL |= {"fill_diagonal", "trace", "diag"}
# The size of their result depends on the data, or they check it, so the host waits for the stream.
_SYNCHRONIZING = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount", "histogram"}
_SYNCHRONIZING |= {"compress", "extract", "trim_zeros", "place", "polyfit"}


def stream_of(stream: Any) -> int:
    """Return the handle for a `stream` argument, which may be None."""
    return streams.current_stream("cupy") if stream is None else int(stream.ptr)


def _regions(arrays: Sequence[Any]) -> list[BufferView]:
    regions = []
    for array in arrays:
        values, memory = array._values, streams.memory_of(array._allocation)
        offset = values.ctypes.data - memory
        regions.append(BufferView(memory, offset, values.shape, values.strides, values.itemsize))
    return regions


def _arrays(value: Any) -> list[Any]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if hasattr(item, "_allocation")]


def note_call(name: str, inputs: list[Any], out: Any, result: Any) -> None:
    """Note a routine that has run. One that returned a view has queued nothing."""
    if not current_device().schedule:
        return
    old, written = {array._allocation for array in inputs}, _arrays(out)
    read = [array for array in inputs if not any(array is target for target in written)]
    if name in _IN_PLACE and result is None and inputs:
        first = read.pop(0)
        written += [] if name in _PARTIAL else [first]
    elif not (written := written + [a for a in _arrays(result) if a._allocation not in old]):
        return
    elif name.endswith("_like") or name in _PARTIAL:
        read = read[1:]
    stream = stream_of(None)
    streams.queue(stream, "kernel", name, _regions(read), _regions(written), "cuda")
    is_masked = name == "__getitem__" and any(array.dtype == bool for array in read)
    if name in _SYNCHRONIZING or is_masked or (name == "where" and len(inputs) == 1):
        streams.host_waits(stream)


def note_assignment(target: Any, index: tuple[Any, ...], value: Any, *, scatters: bool) -> None:
    """Note an assignment to a part of an array."""
    if current_device().schedule:
        whole = index if any(part is ... for part in index) else (*index, ...)
        written = [] if scatters or target.dtype.fields else [target[whole]]
        read = _regions(_arrays(value) + _arrays(index))
        streams.queue(stream_of(None), "kernel", "copy", read, _regions(written), "cuda")


def note_upload(target: Any, source: np.ndarray | None, stream: Any, *, blocks: bool) -> None:
    """Note a copy to the device.

    `source` is None if CuPy has staged the data in a buffer of its own.
    """
    if current_device().schedule:
        pinned = None if source is None else pinned_memory.region_of(source)
        region = _regions([target])[0]
        streams.queue_copy(stream_of(stream), "upload", region, pinned, "cuda", blocks=blocks)


def note_download(source: Any, target: np.ndarray | None, stream: Any, *, blocks: bool) -> None:
    """Note a copy to the host."""
    if current_device().schedule:
        pinned = None if target is None else pinned_memory.region_of(target)
        region = _regions([source])[0]
        streams.queue_copy(stream_of(stream), "download", pinned, region, "cuda", blocks=blocks)
