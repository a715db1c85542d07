"""What each method of a process group reads, writes and sends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from gpulearn.frontends.torch.placement import tensors_in
from gpulearn.text import plural

# Every function of torch.distributed ends in one of these. Some were renamed between releases.
KINDS = {
    "send": "send",
    "recv": "recv",
    "barrier": "barrier",
    "broadcast": "broadcast",
    "reduce": "reduce",
    "allreduce": "all_reduce",
    "scatter": "scatter",
    **dict.fromkeys(["gather", "gather_single"], "gather"),
    **dict.fromkeys(["allgather", "_allgather_base", "all_gather_single"], "all_gather"),
    **dict.fromkeys(
        ["reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"], "reduce_scatter"
    ),
    **dict.fromkeys(["alltoall", "alltoall_base", "all_to_all_single"], "all_to_all"),
}
_ROOTED = ("broadcast", "reduce", "gather", "scatter")


@dataclass(frozen=True)
class CollectiveOperation:
    """The tensors that a call uses, the `terms` that its members must share, and the bytes sent."""

    read: list[Any]
    written: list[Any]
    contiguous: list[Any]  # those that the library takes as they are, and so must be contiguous
    terms: str
    sent: int


def describe(
    kind: str, arguments: Sequence[Any], rank: int, members: Sequence[int]
) -> CollectiveOperation:
    """Describe a call. A collective counts as a ring or, if it has a root, as a chain."""
    if kind == "barrier":
        return CollectiveOperation([], [], [], "", 0)
    first, second = tensors_in(arguments[:1]), tensors_in(arguments[1:2])
    options, ranks = arguments[-1], len(members)
    root = members[options.rootRank] if kind in _ROOTED else None
    is_read_only = {"send": True, "broadcast": rank == root, "reduce": rank != root}.get(kind)
    read, written = (first, []) if is_read_only else (second, first)
    share = second if kind in ("all_gather", "gather", "all_to_all") else first
    size = sum(tensor.numel() * tensor.element_size() for tensor in share)
    sent = {
        "send": size,
        "all_reduce": 2 * size * (ranks - 1) // ranks,
        "all_gather": size * (ranks - 1),
        "reduce_scatter": size * (ranks - 1),
        "all_to_all": size * (ranks - 1) // ranks,
        "broadcast": size * (root is not None and rank != members[members.index(root) - 1]),
        "scatter": size * (ranks - 1) * (rank == root),
        **dict.fromkeys(["reduce", "gather"], size * (rank != root)),
    }.get(kind, 0)
    dtype = str(share[0].dtype).removeprefix("torch.")
    terms = f"{plural(share[0].numel(), 'element')} of {dtype}"
    if kind == "all_to_all":  # whose parts may differ in size
        terms = dtype
    if "reduce" in kind and (name := options.reduceOp.op.name) != "SUM":
        terms += f" with ReduceOp.{name}"
    if root is not None:
        terms += f" with rank {root} as the root"
    alone = [argument for argument in arguments[:2] if isinstance(argument, torch.Tensor)]
    return CollectiveOperation(read, written, share + alone, terms, sent)


def part_of(tensor: Any) -> str:
    """Return the index, such as `[4:8]`, of a contiguous slice in the rows of its base tensor."""
    if not tensor.numel() or tensor.untyped_storage().nbytes() == tensor.nbytes:
        return ""
    base, start = tensor._base, tensor.storage_offset()
    is_rows = base is not None and base.ndim > 1 and base.is_contiguous()
    row = base[0].numel() if is_rows else 1
    if start % row or tensor.numel() % row:
        return ""
    if is_rows and tensor.ndim < base.ndim and tensor.numel() == row:
        return f"[{start // row}]"
    return f"[{start // row}:{(start + tensor.numel()) // row}]"
