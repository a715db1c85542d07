"""Describes how the source languages differ, where that matters to the emulator and the checks."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    """The properties of a kernel's source language. Code asks for one, and never for the name."""

    # The user's code describes a whole block. The compiler assigns threads and shared memory.
    is_block_level: bool = False
    # C++'s undefined behavior applies: uninitialized variables, and out-of-range shifts.
    is_cpp: bool = False
    # An argument carries its shape and strides, and a negative index counts from the end.
    has_arrays: bool = False
    # The PTX goes through a linker, which may reorder the variables.
    is_linked: bool = False
    # Spellings for hints. The `{}` takes "_block" or nothing, and a number of bytes.
    fence: str | None = None
    alignment: str = "__align__({})"


DIALECTS = {
    "cuda": Dialect(is_cpp=True, fence="__threadfence{}()"),
    "numba": Dialect(
        has_arrays=True, is_linked=True, fence="cuda.threadfence{}()", alignment="alignment={}"
    ),
    "triton": Dialect(is_block_level=True),
}


def dialect_of(language: str) -> Dialect:
    """Return a language's dialect. One that is not listed is treated as plain PTX."""
    return DIALECTS.get(language) or Dialect()
