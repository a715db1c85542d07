"""Tensor descriptors made on the host. sm_80 has none in hardware, so they travel as numbers."""

from __future__ import annotations

from typing import Any


def fields(name: str, type_: str, value: Any) -> list[tuple[str, str, Any]]:
    """The name, type and value of each argument that the compiler has put in its place."""
    extents, steps = ([(name, "i64", it) for it in part] for part in (value.shape, value.strides))
    flags = [value.padding == "nan"]
    if hasattr(value, "round_f32_to_tf32"):  # which older releases lack
        flags.append(value.round_f32_to_tf32)
    return [
        (name, f"*{type_}", value.base),
        *extents,
        *steps,
        *((name, "i1", it) for it in flags),
        *((name, "i32", it) for it in value.shape),
        *steps,
    ]
