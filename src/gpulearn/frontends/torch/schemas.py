"""Describes an operator from its schema and tags, once for each operator."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._ops import OpOverload

UNINITIALIZED = frozenset(
    ["empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"]
)
# These start no kernel, though their schemas do not mark them as views.
METADATA_ONLY = frozenset(
    ["_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "is_same_size", "is_set_to", "set_"]
)


@dataclass(frozen=True)
class Operator:
    """What the emulated device needs to know about an operator."""

    name: str
    base_name: str  # the same for its in-place form
    parameters: tuple[str, ...]
    written: tuple[str, ...]
    is_view: bool
    is_composite: bool
    is_pointwise: bool
    is_random: bool
    depends_on_values: bool

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments by name. Those that were left at their defaults are missing."""
        return dict(zip(self.parameters, args, strict=False), **kwargs)


@dataclass(frozen=True)
class Invocation:
    """One call of an operator. The first `positional` of its arguments were passed by position."""

    func: OpOverload
    operator: Operator
    arguments: dict[str, Any]
    positional: int

    def replacing(self, /, **changed: Any) -> Invocation:
        """Return the call with some arguments changed."""
        return replace(self, arguments=self.arguments | changed)

    def run(self) -> Any:
        """Call the operator."""
        pairs = list(self.arguments.items())
        args = (value for _, value in pairs[: self.positional])
        return self.func(*args, **dict(pairs[self.positional :]))


@functools.cache
def describe(func: OpOverload) -> Operator:
    """Return the description of an operator."""
    name, parameters, tags = func.overloadpacket.__name__, func._schema.arguments, set(func.tags)
    reshapes_in_place = torch.Tag.inplace_view in tags and not name.startswith("resize")
    return Operator(
        name=name,
        base_name=name.removesuffix("_"),
        parameters=tuple(parameter.name for parameter in parameters),
        written=tuple(p.name for p in parameters if p.alias_info and p.alias_info.is_write),
        is_view=func.is_view or reshapes_in_place or name in METADATA_ONLY,
        is_composite=_has_kernel(func, "CompositeImplicitAutograd")
        and not _has_kernel(func, "CPU"),
        is_pointwise=torch.Tag.pointwise in tags,
        is_random=torch.Tag.nondeterministic_seeded in tags,
        depends_on_values=bool(
            tags & {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        ),
    )


def _has_kernel(func: OpOverload, key: str) -> bool:
    name = func.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(
        name, key
    )


def _has_python_kernel(func: OpOverload, *keys: str) -> bool:
    if func.namespace in ("aten", "prims"):
        return False
    prefix = func.name().replace("::", "/")
    return any(f"{prefix}/{key}" in torch.library._impls for key in keys)


def is_written_in_python(func: OpOverload) -> bool:
    """Return whether a GPU would run a body that was registered through `torch.library`."""
    return _has_python_kernel(func, "CUDA", "CompositeExplicitAutograd")


def is_written_for_the_cpu_only(func: OpOverload) -> bool:
    """Return whether `torch.library` has a body for the CPU and none for CUDA."""
    return _has_python_kernel(func, "CPU") and not is_written_in_python(func)
