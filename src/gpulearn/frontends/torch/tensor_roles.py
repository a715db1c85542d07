"""Finds what PyTorch's live tensors are for.

It searches the whole heap, so use it only on failure.
"""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from gpulearn.device.oom import GRADIENTS, PARAMETERS, SAVED, STATE


def has_own_storage(value: object) -> bool:
    """Return whether a value is a tensor with a storage: not sparse, and not a wrapper."""
    kind: Any = type(value)  # isinstance would wake every lazy object on the heap
    return (
        issubclass(kind, Tensor)
        and kind.__torch_dispatch__ is Tensor.__torch_dispatch__
        and torch._C._has_storage(value)
    )


def _saved_by(node: Any) -> Iterator[object]:
    """Yield what a node saved, raw: unpacking a checkpointed tensor would run its block again."""
    for name in dir(node):
        if name.startswith("_raw_saved_"):
            try:
                saved = getattr(node, name)
                yield from [item.data for item in (saved if isinstance(saved, tuple) else [saved])]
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


def live_storages() -> dict[int, tuple[Tensor, str]]:
    """Return, by the id of each storage that can be found, a tensor on it and its role or ""."""
    objects = gc.get_objects()
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        tensors = list(filter(has_own_storage, objects))
        optimizers = [value for value in objects if issubclass(type(value), torch.optim.Optimizer)]
        del objects  # which may hold this frame
        states = [
            state for optimizer in optimizers for state in vars(optimizer).get("state", {}).values()
        ]
        leaves = [tensor for tensor in tensors if tensor.requires_grad and tensor.is_leaf]
        trained = [
            weight
            for optimizer in optimizers
            for group in vars(optimizer).get("param_groups", ())
            for weight in group["params"]
        ]
        kinds: dict[str, Iterable[Any]] = {  # a later role overrides an earlier one
            "": tensors,
            SAVED: _saved_behind(tensors),
            STATE: (
                value for state in states if isinstance(state, dict) for value in state.values()
            ),
            GRADIENTS: (leaf.grad for leaf in leaves),
            PARAMETERS: [
                *trained,
                *(tensor for tensor in tensors if isinstance(tensor, torch.nn.Parameter)),
            ],
        }
        return {
            torch._C._storage_id(tensor): (tensor, role)
            for role, members in kinds.items()
            for tensor in filter(has_own_storage, members)
        }


def roles_by_storage() -> dict[int, str]:
    """Return the role of each live storage, by its id."""
    return {storage: role for storage, (_, role) in live_storages().items()}
