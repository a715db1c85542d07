"""Messages between processes: JSON, with bytes and arrays beside it. Pickle would run code."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
import struct
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from gpulearn.device.interop import dtype_named

MAX_MESSAGE_BYTES = 256 << 20
MAX_TEXT_BYTES = 32 << 20  # as objects, JSON takes many times its own size
_HEADER = struct.Struct("<QQ")
_NUMERIC = re.compile(r"bool|(u?int|b?float|complex)\d+")


class WireError(Exception):
    """The other side sent something that is not a message, or is too large."""


def restore(kind: Any, data: Any) -> Any:
    """Rebuild a value of type `kind` from untrusted data, as `dataclasses.asdict` gave it."""
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        fields = _field_types(kind).items()
        return kind(**{name: restore(type_, data[name]) for name, type_ in fields})  # type: ignore[operator]
    if origin is tuple and members[-1] is not ...:
        return tuple(restore(type_, item) for type_, item in zip(members, data, strict=True))
    if origin in (tuple, frozenset):
        return origin(restore(members[0], item) for item in data)
    if origin in (types.UnionType, typing.Union):  # only `X | None`
        return None if data is None else restore(members[0], data)
    if origin is typing.Literal:
        return members[members.index(data)]
    return bytes(memoryview(data)) if kind is bytes else kind(data)


_field_types: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def encode(message: Any) -> bytes:
    blobs = bytearray()

    def outside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, frozenset):
            return list(value)
        if not isinstance(value, bytes | np.ndarray):
            raise TypeError(f"cannot send a {type(value).__name__}")
        start = len(blobs)
        blobs.extend(value if isinstance(value, bytes) else value.tobytes())
        facts = (
            {} if isinstance(value, bytes) else {"dtype": value.dtype.name, "shape": value.shape}
        )
        return {"$span": [start, len(blobs)], **facts}

    text = json.dumps(message, default=outside).encode()
    return _HEADER.pack(len(text), len(blobs)) + text + blobs


def decode(read: Callable[[int], bytes]) -> dict[str, Any]:
    """Read one message. `read(n)` gives exactly n bytes, or raises."""
    text_size, blobs_size = _HEADER.unpack(read(_HEADER.size))
    if text_size + blobs_size > MAX_MESSAGE_BYTES:
        raise WireError(f"more than {MAX_MESSAGE_BYTES >> 20} MiB of data at once")
    if text_size > MAX_TEXT_BYTES:
        raise WireError(f"more than {MAX_TEXT_BYTES >> 20} MiB of text at once")
    text, blobs, unclaimed = read(text_size), read(blobs_size), blobs_size

    def inside(value: dict[str, Any]) -> Any:
        nonlocal unclaimed
        if "$span" not in value:
            return value
        data = blobs[slice(*value["$span"])]
        if (unclaimed := unclaimed - len(data)) < 0:  # or a small message could grow without end
            raise ValueError("the same bytes are named twice")
        if "dtype" not in value:
            return data
        if not _NUMERIC.fullmatch(value["dtype"]):
            raise ValueError("not an array of numbers")
        return np.frombuffer(data, dtype_named(value["dtype"])).reshape(value["shape"])

    try:
        message = json.loads(text, object_hook=inside)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise WireError(f"a garbled message ({error})") from None
    if not isinstance(message, dict):
        raise WireError("a garbled message")
    return message
