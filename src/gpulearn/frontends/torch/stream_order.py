"""Tells the device's stream schedule, if it has one, what each operator queues and what waits for
it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpulearn.device import pinned_memory
from gpulearn.device import streams as device_streams
from gpulearn.device.emulated import current_device
from gpulearn.frontends.torch import sealing, streams, transfers
from gpulearn.frontends.torch.context import STATE, unobserved
from gpulearn.frontends.torch.device_checks import INDEXING
from gpulearn.frontends.torch.placement import is_device_storage, is_on_device, tensors_in
from gpulearn.frontends.torch.schemas import UNINITIALIZED, Operator
from gpulearn.sanitizer.streams import BufferView, Schedule, StreamOperation
from gpulearn.user_code import blamed_location

# These read a tensor's values without running an operator.
READERS = {Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__repr__}
# These may use only some of their first argument, or none. To guess would raise false alarms.
_PARTIAL = INDEXING | {"gather", "index_select", "embedding", "take", "masked_select"}
_PARTIAL_PREFIXES = ("index_", "scatter", "masked_fill", "new_")
# These replace the values of the tensor that they write, without reading them.
_OVERWRITING = {"copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "_foreach_zero_"}
# For each storage, where its bytes are, and the finalizer that tells the schedule of their end.
_watched: weakref.WeakKeyDictionary[torch.UntypedStorage, tuple[int, Callable[[], Any]]]
_watched = weakref.WeakKeyDictionary()


def _host_waits() -> None:
    device_streams.host_waits(streams.current_stream().stream_id)


def _forget(memory: int) -> None:
    pinned_memory.unpin(memory)


def _memory_of(tensor: Tensor) -> int:
    storage = tensor.untyped_storage()
    memory, (known, forget) = sealing.host_address(storage), _watched.get(storage, (None, None))
    if memory != known and (storage.resizable() or not is_device_storage(storage)):
        if forget:  # it was resized
            forget()
        finalizer = weakref.finalize(storage, _forget, memory)
        finalizer.atexit = False
        _watched[storage] = memory, finalizer
    return memory


def stream_for_work() -> int:
    """Return the stream for an operator or a Triton kernel that is about to be queued."""
    stream, schedule = streams.current_stream().stream_id, current_device().schedule
    if schedule and STATE.in_backward:  # autograd chooses streams for itself, and makes them wait
        schedule.wait(stream, schedule.stream_clock(None), None)
    return stream


def region_of(tensor: Tensor) -> BufferView:
    """Return the bytes that a tensor views, as the schedule describes them."""
    with unobserved():
        size = tensor.element_size()
        strides = tuple(size * stride for stride in tensor.stride())
        offset = size * tensor.storage_offset()
        return BufferView(_memory_of(tensor), offset, tuple(tensor.shape), strides, size)


def _plain(values: Iterable[Any]) -> list[Tensor]:
    tensors = filter(torch._C._has_storage, tensors_in(values))
    return [tensor for tensor in tensors if tensor.layout == torch.strided and not tensor.is_nested]


def _split(operator: Operator, arguments: dict[str, Any]) -> tuple[list[Tensor], list[Tensor]]:
    """Return the arguments that an operator reads, and those that it writes."""
    name = operator.name
    if name in _PARTIAL or name.startswith(_PARTIAL_PREFIXES) or name.endswith("_like"):
        arguments = {
            key: value for key, value in arguments.items() if key != operator.parameters[0]
        }
    read = _plain(value for key, value in arguments.items() if key not in operator.written)
    return read, _plain(arguments.get(key) for key in operator.written)


def _sources(operator: Operator, arguments: dict[str, Any]) -> list[Tensor]:
    """Return every argument whose values may reach the operator's results."""
    name = operator.name
    if name.endswith("_like") or name.startswith("new_"):
        return []
    is_updated = name.endswith("_") and name not in _OVERWRITING
    return _plain(v for key, v in arguments.items() if is_updated or key not in operator.written)


def note_device_work(operator: Operator, arguments: dict[str, Any], result: Any) -> None:
    """Queue an operator that ran on the device, with the memory that it read and wrote."""
    if (schedule := current_device().schedule) is None:
        return
    stream, made = streams.current_stream().stream_id, [] if operator.written else _plain([result])
    for tensor in filter(is_on_device, made):
        schedule.allocate(_memory_of(tensor), tensor.untyped_storage().nbytes(), stream)
    if operator.name in UNINITIALIZED or operator.name.startswith("resize"):
        return
    read, written = _split(operator, arguments)
    written += made
    is_copy = operator.name in ("copy_", "_to_copy") and len(read) == len(written) == 1
    if is_copy and is_on_device(read[0]) != is_on_device(written[0]):
        blocks = not arguments.get("non_blocking")
        _note_crossing(schedule, read[0], written[0], blocks=blocks, is_new=bool(made))
    elif operator.name == "_local_scalar_dense":
        note_reading(read[0])
    else:
        reads, writes = (filter(is_on_device, tensors) for tensors in (read, written))
        sources = _sources(operator, arguments) if schedule.suspects else []
        _queue(schedule, "kernel", "copy" if is_copy else operator.name, reads, writes, sources)
        if operator.depends_on_values:
            _host_waits()


def _queue(
    schedule: Schedule,
    kind: str,
    name: str,
    read: Iterable[Tensor],
    written: Iterable[Tensor],
    sources: Iterable[Tensor] = (),
    *,
    is_pageable: bool = False,
) -> None:
    reads, writes, more = (tuple(map(region_of, tensors)) for tensors in (read, written, sources))
    location = blamed_location()
    schedule.queue(
        StreamOperation(
            stream_for_work(), kind, name, location, {}, is_pageable, reads, writes, depends_on=more
        )
    )


def _note_crossing(
    schedule: Schedule, source: Tensor, target: Tensor, *, blocks: bool, is_new: bool
) -> None:
    """Queue an upload or a download.

    Another dtype or layout on the host goes through a pageable staging tensor.
    """
    is_direct = source.dtype == target.dtype and (
        source.stride() == target.stride() or (source.is_contiguous() and target.is_contiguous())
    )
    if is_on_device(target):
        if is_pageable := not (is_direct and transfers.is_pinned(source)):
            # The driver has taken its own copy by the time that the call returns.
            schedule.host_uses(region_of(source), writes=False, location=blamed_location())
        read = [] if is_pageable else [source]
        _queue(schedule, "upload", "upload", read, [target], is_pageable=is_pageable)
    else:
        # A new tensor for a download that does not block is pinned.
        is_pageable = blocks if is_new else not (is_direct and transfers.is_pinned(target))
        blocks = blocks or is_pageable
        _queue(schedule, "download", "download", [source], [target], is_pageable=is_pageable)
    if blocks:
        _host_waits()


def note_host_work(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Tell the schedule which pinned tensors an operator used on the host."""
    schedule = current_device().schedule if transfers.any_pinned() else None
    if schedule and not operator.is_view and operator.name not in UNINITIALIZED:
        used = _split(operator, operator.bind(args, kwargs))
        for writes, tensors in zip((False, True), used, strict=True):
            for tensor in filter(transfers.is_pinned, tensors):
                schedule.host_uses(region_of(tensor), writes=writes, location=blamed_location())


def note_reading(tensor: Tensor) -> None:
    """Tell the schedule that the host read a tensor through one of `READERS`."""
    if (schedule := current_device().schedule) is None:
        return
    with unobserved():
        for plain in _plain([tensor]):
            if is_on_device(plain):
                _queue(schedule, "download", "download", [plain], [], is_pageable=True)
                _host_waits()
            elif transfers.is_pinned(plain):
                schedule.host_uses(region_of(plain), writes=False, location=blamed_location())


def note_replayed(name: str, result: Tensor, computed: Tensor) -> None:
    """Note that a graph's replay has put an operator's result in the captured tensor."""
    if schedule := current_device().schedule:
        _queue(schedule, "kernel", name, [computed], [result])


def _numpy(tensor: Tensor, **options: Any) -> np.ndarray:
    array: np.ndarray = tensor.numpy(**options)
    if not (current_device().schedule and transfers.is_pinned(tensor)):
        return array
    storage = tensor.untyped_storage()
    pinned_memory.pin(_memory_of(tensor), storage.nbytes())
    return pinned_memory.watched(array)


def record_stream(tensor: Tensor, stream: Any) -> None:
    """Tell the schedule that another stream uses a tensor, as `Tensor.record_stream` does."""
    if schedule := current_device().schedule:
        with unobserved():
            for plain in _plain([tensor]):
                schedule.announce(_memory_of(plain), stream.stream_id)


def install() -> None:
    """Replace `Tensor.record_stream` and `Tensor.numpy`."""
    torch.Tensor.record_stream = record_stream
    transfers.HANDLERS[Tensor.numpy] = _numpy
