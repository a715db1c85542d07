"""Functions that look at their arguments' device before any operator runs, and so see the CPU."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gpulearn.frontends.torch.calls import intercepted
from gpulearn.frontends.torch.context import STATE, Call, unobserved
from gpulearn.frontends.torch.naming import CARD
from gpulearn.frontends.torch.residence import is_on_device, readable, tensors_in
from gpulearn.frontends.torch.substitutes import HALF_FFT
from gpulearn.frontends.torch.transfers import HANDLERS

Function = Callable[..., Any]
FFTS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")


def _pad_packed_sequence(data: Tensor, batch_sizes: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    """The lengths are made on the host, beside the batch sizes."""
    padded, lengths = torch._pad_packed_sequence(data, batch_sizes, *args)
    with readable([lengths]), unobserved():
        return padded, lengths.clone()


def _on_host(describe: Function, tensor: Tensor) -> Tensor:
    """A tensor's sizes are on the host, so nothing is copied."""
    with unobserved():
        return describe(tensor)


def _ctc_loss(loss: Function, log_probs: Tensor, targets: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The lengths may be on either side, and are read on the host."""

    def read(value: Any) -> Any:
        if not isinstance(value, Tensor) or not is_on_device(log_probs):
            return value
        with intercepted():
            return value.reshape(-1).tolist()

    options = {name: read(value) for name, value in kwargs.items()}
    return loss(log_probs, targets, *map(read, args), **options)


def _tensor_split(split: Function, *args: Any, **kwargs: Any) -> Any:
    if any(map(is_on_device, tensors_in([args[1:], kwargs.get("tensor_indices_or_sections")]))):
        raise RuntimeError(
            f"tensor_split expected tensor_indices_or_sections to be on cpu, but it's on {CARD}"
        )
    return split(*args, **kwargs)


def _unravel_index(indices: Tensor, shape: Any) -> Any:
    """Its Python makes tensors on `indices.device`, which needs the function mode."""
    with intercepted():
        return torch.functional._unravel_index(indices, shape).unbind(-1)


def _lstsq(*args: Any, driver: str | None = None, **kwargs: Any) -> Any:
    if any(map(is_on_device, tensors_in(args))):
        if driver not in (None, "gels"):
            raise RuntimeError(
                "torch.linalg.lstsq: `driver` other than `gels` is not supported on CUDA"
            )
        driver = "gels"
    return torch.linalg.lstsq(*args, driver=driver, **kwargs)


def _fft(transform: Function, *args: Any, **kwargs: Any) -> Any:
    """cuFFT takes float16, which the CPU's functions refuse before any operator runs."""
    source = args[0] if args else None
    if not (isinstance(source, Tensor) and source.dtype == torch.float16 and is_on_device(source)):
        return transform(*args, **kwargs)
    STATE.call = Call(args, function=HALF_FFT)
    result = transform(source.float(), *args[1:], **kwargs)
    return result.to(torch.complex32 if result.is_complex() else torch.float16)


def _each(handler: Function, *functions: Function) -> dict[Any, Function]:
    return {function: functools.partial(handler, function) for function in functions}


def install() -> None:
    transforms = (getattr(torch.fft, name + axes) for name in FFTS for axes in ("", "2", "n"))
    nested = (Tensor._nested_tensor_size, Tensor._nested_tensor_strides)
    HANDLERS.update(
        {
            torch._pad_packed_sequence: _pad_packed_sequence,
            torch.unravel_index: _unravel_index,
            torch.linalg.lstsq: _lstsq,
            **_each(_on_host, torch._shape_as_tensor, *nested),
            **_each(_ctc_loss, functional.ctc_loss, torch.ctc_loss),
            **_each(_tensor_split, torch.tensor_split, Tensor.tensor_split),
            **_each(_fft, *transforms),
        }
    )
