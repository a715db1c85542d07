"""The first contents of a module's `__device__` and `__constant__` variables."""

from __future__ import annotations

from collections.abc import Callable

from gpulearn.emulator.memory import Bytes
from gpulearn.findings import gap
from gpulearn.ptx.syntax import TYPE_BYTES, Number, Symbol, Variable


def initialise(data: Bytes, variable: Variable, address_of: Callable[[str], int]) -> None:
    """`address_of` resolves a pointer to another variable or to a function, or raises KeyError."""
    size = TYPE_BYTES[variable.type]
    data[:] = 0
    values = []
    for item in variable.initial:
        try:
            if isinstance(item, Symbol):
                values.append(address_of(item.name))
            elif isinstance(item, Number):
                values.append(item.value % (1 << 8 * size))
            else:
                raise KeyError(item)
        except KeyError:
            raise gap(f"the initial value of {variable.name}") from None
    if values:
        data.view(f"u{size}")[: len(values)] = values
