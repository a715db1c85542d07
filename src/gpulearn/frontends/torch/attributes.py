"""Gives a device tensor the attributes and methods that only a CUDA tensor has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.dlpack import DLDeviceType

from gpulearn.device.emulated import current_device
from gpulearn.frontends.torch import interop, transfers
from gpulearn.frontends.torch.context import unobserved
from gpulearn.frontends.torch.placement import GPU, readable


class _PrintAsCuda(TorchFunctionMode):
    """Lets PyTorch's own printer put the device among its other suffixes."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return GPU if func == Tensor.device.__get__ else func(*args, **kwargs or {})


def to_text(tensor: Tensor, **options: Any) -> str:
    """Return a device tensor's `repr`, and count the download of the elements that it shows."""
    limits = torch._tensor_str.PRINT_OPTS
    shown = tensor.numel()
    if shown > limits.threshold:
        shown = int(np.prod([min(size, 2 * limits.edgeitems) for size in tensor.shape]))
    if shown:
        current_device().count_download(shown * tensor.element_size())
    with readable([tensor]), torch._C.DisableTorchFunctionSubclass(), _PrintAsCuda():
        return torch._tensor_str._str(tensor, **options)


def _format(tensor: Tensor, spec: str) -> str:
    if spec or (tensor.dim() == 0 and type(tensor) is Tensor):
        return tensor.__format__(spec)
    return to_text(tensor)


def tolist(tensor: Tensor) -> Any:
    """Return a device tensor's values as a list, and count the download."""
    with readable([tensor]), unobserved():
        current_device().count_download(tensor.nbytes)
        return tensor.tolist()


def _numpy(tensor: Tensor, *, force: bool = False) -> np.ndarray:
    if not force:
        raise TypeError(
            f"can't convert {GPU} device type tensor to numpy. "
            "Use Tensor.cpu() to copy the tensor to host memory first."
        )
    return transfers.move(tensor.detach(), to_device=False).numpy(force=True)


def _refuse_pinning(tensor: Tensor, device: Any = None) -> None:
    raise RuntimeError(
        f"cannot pin '{transfers.type_name(tensor)}' only dense CPU tensors can be pinned"
    )


def _host_only(name: str) -> Callable[..., Any]:
    def refuse(*args: Any) -> None:
        raise TypeError(f"{name} is only implemented on CPU tensors")

    return refuse


OVERRIDES: dict[Any, Callable[..., Any]] = {
    Tensor.device.__get__: lambda tensor: GPU,
    Tensor.is_cuda.__get__: lambda tensor: True,
    Tensor.is_cpu.__get__: lambda tensor: False,
    Tensor.get_device: lambda tensor: 0,
    torch.get_device: lambda tensor: 0,
    Tensor.data_ptr: interop.data_pointer,
    Tensor.__cuda_array_interface__.__get__: interop.array_interface,
    Tensor.__dlpack_device__: lambda tensor: (DLDeviceType.kDLCUDA, 0),
    Tensor.__dlpack__: interop.export,
    Tensor.__repr__: to_text,
    Tensor.__format__: _format,
    Tensor.tolist: tolist,
    Tensor.numpy: _numpy,
    Tensor.__array__: lambda tensor, *args, **kwargs: _numpy(tensor),
    Tensor.pin_memory: _refuse_pinning,
    **{getattr(Tensor, name): _host_only(name) for name in ("apply_", "map_", "map2_")},
    Tensor.is_shared: lambda tensor: True,
    Tensor.share_memory_: lambda tensor: tensor,
}
