"""What the Python call in progress tells the operators that run beneath it.

Below Python every tensor is a CPU tensor, so `zeros(size, x.options())` in PyTorch's C++ cannot say
which side it means. The call that led to it can.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from gpulearn.frontends.torch.placement import is_on_device, tensors_in


class Call(NamedTuple):
    arguments: tuple[Any, ...] = ()
    to_device: bool | None = None  # set if the call named the side that its result is to be on
    function: object = None


class State(threading.local):
    call: Call | None = None
    in_backward = False
    last_on_device = False


STATE = State()


@contextlib.contextmanager
def results_on(*, device: bool) -> Iterator[None]:
    outer, STATE.call = STATE.call, Call(to_device=device)
    try:
        yield
    finally:
        STATE.call = outer


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Plain CPU PyTorch: nothing is placed, checked or counted."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def runs_on_device(inputs: list[torch.Tensor], any_on_device: bool) -> bool:
    """The side on which an operator's new tensors belong."""
    call = STATE.call
    if call is not None and call.to_device is not None:
        return call.to_device
    if inputs:
        return any_on_device
    if call is not None:
        return any(map(is_on_device, tensors_in(call.arguments)))
    # A derivative formula makes its zeros beside the gradient that it was just working on.
    return STATE.in_backward and STATE.last_on_device
