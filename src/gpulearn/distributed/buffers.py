"""Keeps a rank's hands off a tensor between a call and its wait.

The library works on copies, so nothing arrives early by luck. PyTorch's operators are watched, and
so the line that comes too soon is named. NumPy is not, and finds poison where the data will be.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gpulearn import user_code
from gpulearn.distributed.matching import Call
from gpulearn.distributed.operations import Operation
from gpulearn.emulator.memory import poison
from gpulearn.findings import Finding, Kind, gap
from gpulearn.frontends.torch.placement import tensors_in

TOO_SOON = (
    "The call only starts the transfer. Until its .wait() returns, a tensor that is being received "
    "must be left alone, and one that is being sent may only be read."
)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Here a tensor on the emulated device is the plain CPU tensor that gloo needs."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.no_grad():
        yield


def _footprint(tensor: Any) -> np.ndarray:
    """An array that lies where the tensor does, whatever its type."""
    size = tensor.element_size()
    interface = {
        "data": (tensor.data_ptr(), True),
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * size for stride in tensor.stride()),
        "typestr": f"|V{size}",
        "version": 3,
    }
    return np.asarray(type("Footprint", (), {"__array_interface__": interface})())


def _overlap(these: Sequence[Any], those: Sequence[Any]) -> bool:
    ours, theirs = ([_footprint(it) for it in side if it.numel()] for side in (these, those))
    return any(np.shares_memory(a, b) for a in ours for b in theirs)


def _raw(tensor: Any) -> np.ndarray:
    return tensor.detach().reshape(-1).view(torch.uint8).numpy()


@dataclass(eq=False)
class Transfer:
    """A call that has not been waited for. Use it only while `unwatched`."""

    call: Call
    operation: Operation

    def __post_init__(self) -> None:
        tensors = (*self.operation.read, *self.operation.written)
        self._copies = {id(it): it.detach().clone().contiguous() for it in tensors}
        self._before = [_footprint(it).tobytes() for it in self.operation.read if it.numel()]
        for tensor in self.operation.written:
            is_free = tensor.is_contiguous() and not _overlap([tensor], self.operation.read)
            if is_free and tensor.numel():
                poison(_raw(tensor))

    def staged(self, value: Any) -> Any:
        """An argument, with our copies in place of its tensors."""
        if isinstance(value, list):
            return [self.staged(item) for item in value]
        return self._copies.get(id(value), value)

    @property
    def was_changed(self) -> bool:
        return self._before != [
            _footprint(it).tobytes() for it in self.operation.read if it.numel()
        ]

    def deliver(self) -> None:
        for tensor in self.operation.written:
            tensor.data.copy_(self._copies[id(tensor)])

    def race(self, deed: str, note: str) -> Finding:
        message = f"a tensor is {deed} before the wait for its {self.call.name}"
        places = [replace(at, note="starts the transfer") for at in self.call.place]
        places += [replace(at, note=note) for at in user_code.in_answer()]
        return Finding(Kind.RACE, message, tuple(places), TOO_SOON)


class Guard(TorchDispatchMode):
    def __init__(self, fail: Callable[[Finding], NoReturn]) -> None:
        super().__init__()
        self.pending: list[Transfer] = []
        self._fail = fail

    def check(self, read: Sequence[Any], written: Sequence[Any]) -> None:
        with unwatched():
            for transfer in self.pending:
                theirs = transfer.operation
                if _overlap(written, theirs.read + theirs.written):
                    self._fail(transfer.race("written", "writes it"))
                if _overlap(read, theirs.written):
                    self._fail(transfer.race("read", "reads it"))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if "c10d" in func.namespace:  # the hooks have been bypassed, as PyTorch's C++ does
            what = f"ranks that talk through {func.namespace}.{name}, as compiled code and DDP do"
            self._fail(gap(what, user_code.in_answer()).finding)
        needs_no_data = func.is_view or name.endswith("_like") or name.startswith(("new_", "sym_"))
        if self.pending and not needs_no_data:
            schema = func._schema.arguments
            given = dict(zip((it.name for it in schema), args, strict=False)) | kwargs
            outputs = (it.name for it in schema if it.alias_info and it.alias_info.is_write)
            written = tensors_in([given.get(output) for output in outputs])
            self.check(tensors_in(given.values()), written)
        return func(*args, **kwargs)
