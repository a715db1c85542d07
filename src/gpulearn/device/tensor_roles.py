"""What PyTorch's live tensors are for. It searches the whole heap, so it is for failures only."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from gpulearn.device.oom import GRADIENTS, PARAMETERS, SAVED, STATE


def has_own_storage(value: object) -> bool:
    """Not so for a sparse tensor, or for a subclass that wraps others."""
    kind: Any = type(value)  # isinstance would wake every lazy object on the heap
    return (
        issubclass(kind, Tensor)
        and kind.__torch_dispatch__ is Tensor.__torch_dispatch__
        and torch._C._has_storage(value)
    )


def _saved_by(node: Any) -> Iterator[object]:
    """Raw, because unpacking a checkpointed tensor would run its block again."""
    for name in dir(node):
        if name.startswith("_raw_saved_"):
            try:
                saved = getattr(node, name)
                yield from [it.data for it in (saved if isinstance(saved, tuple) else [saved])]
            except (RuntimeError, AttributeError):  # backward has freed it, or PyTorch is too old
                continue


def _saved_behind(tensors: Iterable[Tensor]) -> Iterator[object]:
    waiting, seen = [], set()
    for tensor in tensors:
        try:
            waiting.append(tensor.grad_fn)
        except RuntimeError:  # a view whose base was changed where autograd forbids it
            continue
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            yield from _saved_by(node)
            waiting += [following for following, _ in node.next_functions]


def census() -> dict[int, tuple[Tensor, str]]:
    """For each storage that can be found, by its id: a tensor on it, and its role or ""."""
    objects = gc.get_objects()
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        tensors = list(filter(has_own_storage, objects))
        optimisers = [it for it in objects if issubclass(type(it), torch.optim.Optimizer)]
        del objects  # which may hold this frame
        states = [state for it in optimisers for state in vars(it).get("state", {}).values()]
        leaves = [it for it in tensors if it.requires_grad and it.is_leaf]
        trained = [
            weight
            for it in optimisers
            for group in vars(it).get("param_groups", ())
            for weight in group["params"]
        ]
        kinds: dict[str, Iterable[Any]] = {  # a later role overrides an earlier one
            "": tensors,
            SAVED: _saved_behind(tensors),
            STATE: (value for it in states if isinstance(it, dict) for value in it.values()),
            GRADIENTS: (it.grad for it in leaves),
            PARAMETERS: [*trained, *(it for it in tensors if isinstance(it, torch.nn.Parameter))],
        }
        return {
            torch._C._storage_id(tensor): (tensor, role)
            for role, members in kinds.items()
            for tensor in filter(has_own_storage, members)
        }


def roles_by_storage() -> dict[int, str]:
    """Return the role of each live storage, by its id."""
    return {storage: role for storage, (_, role) in census().items()}
