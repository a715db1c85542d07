"""How large an operator's result will be, for those that can make a huge one from small inputs.

A result is normally accounted for after the CPU has computed it. These are checked beforehand, so
that a request for 100 GiB fails as on a card and does not exhaust the host's memory first.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpulearn.frontends.torch.residence import tensors_in
from gpulearn.frontends.torch.schemas import Operator

Arguments = dict[str, Any]


def _product(left: str, right: str) -> Callable[[Arguments], int]:
    return lambda given: given[left].shape[:-1].numel() * math.prod(given[right].shape[-1:])


def _range(given: Arguments) -> int:
    steps = (given["end"] - given.get("start", 0)) / (given.get("step") or 1)
    return int(steps) if math.isfinite(steps) else 0


ELEMENTS: dict[str, Callable[[Arguments], int]] = {
    **dict.fromkeys(["mm", "bmm"], _product("self", "mat2")),
    "addmm": _product("mat1", "mat2"),
    "baddbmm": _product("batch1", "batch2"),
    "arange": _range,
    "eye": lambda given: given["n"] * given.get("m", given["n"]),
    "randperm": lambda given: given["n"],
    "linspace": lambda given: given["steps"],
    "repeat": lambda given: given["self"].numel() * math.prod(given["repeats"]),
    "cat": lambda given: sum(tensor.numel() for tensor in given["tensors"]),
    "embedding": lambda given: given["indices"].numel() * given["weight"].shape[-1],
    "_euclidean_dist": lambda given: given["x1"].shape[:-1].numel() * given["x2"].shape[-2],
    "_cdist_forward": lambda given: given["x1"].shape[:-1].numel() * given["x2"].shape[-2],
}
SAME_SHAPE = frozenset(["_to_copy", "clone", "_softmax", "_log_softmax"])
BOOLEAN = ("eq", "ne", "lt", "le", "gt", "ge")


def least_result_bytes(operator: Operator, arguments: Arguments) -> int:
    """A lower bound, so that nothing is refused that would have fitted."""
    if operator.written and operator.name != "resize_":
        return 0
    inputs = tensors_in(arguments.values())
    if operator.name in ELEMENTS:
        elements = ELEMENTS[operator.name](arguments)
    elif isinstance(arguments.get("size"), list):
        elements = math.prod(arguments["size"])
    elif operator.is_pointwise or operator.name in SAME_SHAPE or operator.name.endswith("_like"):
        axes = itertools.zip_longest(*(reversed(tensor.size()) for tensor in inputs), fillvalue=1)
        elements = math.prod(min(set(sizes) - {1}, default=1) for sizes in axes)
    else:
        return 0
    size = elements * _least_item_size(operator, arguments, inputs)
    if operator.written and size <= inputs[0].untyped_storage().nbytes():
        return 0
    return size


def _least_item_size(operator: Operator, arguments: Arguments, inputs: list[Tensor]) -> int:
    if arguments.get("dtype") is not None:
        return arguments["dtype"].itemsize
    if operator.name in BOOLEAN or operator.name.startswith(("is", "logical_", "signbit")):
        return 1
    if not inputs:
        is_boolean = isinstance(arguments.get("fill_value"), bool)
        return 1 if is_boolean else torch.get_default_dtype().itemsize
    return min(tensor.dtype.to_real().itemsize for tensor in inputs)
