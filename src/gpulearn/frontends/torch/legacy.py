"""`torch.cuda.FloatTensor` and its kin, which older scripts use to make and to name tensors."""

from __future__ import annotations

from typing import Any

import torch

from gpulearn.frontends.torch.naming import CARD

_NAMES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


class _DeviceType(type):
    dtype: torch.dtype
    is_cuda = True

    def __call__(cls, *args: Any, device: Any = None) -> torch.Tensor:
        if args and all(isinstance(it, int) for it in args):
            return torch.empty(args, dtype=cls.dtype, device=CARD)
        if args and isinstance(args[0], torch.Size):
            return torch.empty(args[0], dtype=cls.dtype, device=CARD)
        return torch.asarray(args[0] if args else [], dtype=cls.dtype, device=CARD)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype == cls.dtype


def install() -> None:
    for name in (f"{it}Tensor" for it in _NAMES):
        members = {"dtype": getattr(torch, name).dtype, "__module__": "torch.cuda"}
        setattr(torch.cuda, name, _DeviceType(name, (), members))
    set_on_host = torch.set_default_tensor_type

    def set_default_tensor_type(t: Any) -> None:
        if isinstance(t, str) and t.startswith("torch.cuda."):
            t = getattr(torch.cuda, t.removeprefix("torch.cuda."))
        is_on_card = isinstance(t, _DeviceType)
        set_on_host(getattr(torch, t.__name__) if is_on_card else t)
        torch.set_default_device(CARD if is_on_card else None)

    torch.set_default_tensor_type = set_default_tensor_type
