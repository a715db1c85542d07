"""Computes the memory that an operator needs: its result, and its workspace."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpulearn.device.emulated import current_target
from gpulearn.device.oom import Label
from gpulearn.emulator.launch import WARP
from gpulearn.frontends.torch.allocator import ALLOCATOR
from gpulearn.frontends.torch.placement import is_on_device, tensors_in
from gpulearn.frontends.torch.schemas import Operator

# How large an operator's result will be, for those that can make a huge one from small inputs.
#
# A result is normally accounted for after the CPU has computed it. These are checked beforehand, so
# that a request for 100 GiB fails as on a card and does not exhaust the host's memory first.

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


# The memory that a card's operator takes while it runs, and gives back before it returns.

Rule = Callable[[Arguments, Any], list[int]]
NO_STORAGE = -1


def _suits_cublas(matrix: Tensor) -> bool:
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.stride()[-2:]
    by_rows = (across == 1 or columns == 1) and (down >= columns or rows == 1)
    return by_rows or ((down == 1 or rows == 1) and (across >= rows or columns == 1))


def _factors(*names: str) -> Rule:
    """A matrix with gaps both ways, or a broadcast one, is copied first."""
    return lambda given, _: [given[it].nbytes for it in names if not _suits_cublas(given[it])]


def _contiguous(name: str) -> Rule:
    return lambda given, _: [] if given[name].is_contiguous() else [given[name].nbytes]


def _elementwise_loss(count: int) -> Rule:
    """Each element's loss is stored before they are reduced. A `reduction` of 0 is none."""
    return lambda given, _: [given["self"].nbytes] * (count - (given.get("reduction") == 0))


def _cast(given: Arguments, result: Tensor) -> list[int]:
    source = given["self"]
    return [] if source.dtype == result.dtype else [source.numel() * result.element_size()]


def _sum(given: Arguments, result: Tensor) -> list[int]:
    source = given["self"]
    reads_halves = source.dtype in (torch.half, torch.bfloat16) and result.dtype == torch.float32
    return [*([] if reads_halves else _cast(given, result)), _partial_sums(given, result)]


def _floor_power(n: int) -> int:
    return 1 << max(n.bit_length() - 1, 0)


def _partial_sums(given: Arguments, result: Tensor) -> int:
    """Long columns, as of a bias's gradient, are shared between blocks that meet in a buffer.

    This follows the choice of launch in ATen/native/cuda/Reduce.cuh.
    """
    source, outputs = given["self"], result.numel()
    axes = [axis for axis in range(source.dim()) if source.size(axis) > 1]
    if outputs < 2 or not axes:
        return 0
    fastest = min(axes, key=source.stride)
    if fastest in [axis % source.dim() for axis in given["dim"]]:
        return 0
    vector = next(n for n in (4, 2, 1) if source.size(fastest) % n == 0)
    most, across, down = 512 // vector, outputs // vector, source.numel() // outputs
    height = min(_floor_power(down), most // min(_floor_power(across), WARP))
    width = min(_floor_power(across), most // height)
    each, grid = -(-down // height), -(-across // width)
    target = current_target()
    full = target.multiprocessors * (target.threads_per_sm // (width * height))
    if each < 256 or grid > full:
        return 0
    blocks = max(min(-(-full // grid), -(-each // 16)), -(-each // 256))
    return max(result.element_size(), 4) * outputs * blocks * width * vector * (blocks > 1)


def _crossing(source: Any, target: Tensor) -> list[int]:
    """Only one unbroken run of bytes can cross between the sides."""
    if not isinstance(source, Tensor) or is_on_device(source) == is_on_device(target):
        return []
    ours = source if is_on_device(source) else target
    return [] if ours.is_contiguous() or source.stride() == target.stride() else [ours.nbytes]


RULES: dict[str, Rule] = {
    **dict.fromkeys(["mm", "bmm"], _factors("self", "mat2")),
    "addmm": _factors("mat1", "mat2"),
    "baddbmm": _factors("batch1", "batch2"),
    **dict.fromkeys(["_softmax", "_log_softmax"], _contiguous("self")),
    "_softmax_backward_data": lambda given, _: [given["output"].nbytes],
    "_log_softmax_backward_data": _contiguous("grad_output"),
    "logsumexp": lambda given, result: [given["self"].nbytes, result.nbytes],
    **dict.fromkeys(["mse_loss", "smooth_l1_loss", "huber_loss"], _elementwise_loss(1)),
    "binary_cross_entropy_with_logits": _elementwise_loss(2),
    **dict.fromkeys(["sum", "mean"], _sum),
    **dict.fromkeys(["cumsum", "cumprod"], _cast),
    # The query's gradient is summed in float32.
    "_scaled_dot_product_flash_attention_for_cpu_backward": lambda given, _: [
        4 * given["query"].numel()
    ],
    "_to_copy": lambda given, result: _crossing(given["self"], result),
    "copy_": lambda given, result: _crossing(given["src"], result),
}


def borrow(operator: Operator, arguments: Arguments, result: Any) -> None:
    """Take it and give it back, beside the result, so that it counts towards the peak."""
    rule, blocks = RULES.get(operator.name), []
    if rule is None or any(
        isinstance(it, Tensor) and (it.layout != torch.strided or it.is_nested)
        for it in arguments.values()
    ):
        return
    try:
        for size in rule(arguments, result):
            blocks.append(ALLOCATOR.claim(size, Label(NO_STORAGE, operator.name)))
    finally:
        for block in blocks:
            ALLOCATOR.release(block)
