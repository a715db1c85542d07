"""The first contents of a module's `__device__` and `__constant__` variables."""

from __future__ import annotations

import re
from collections.abc import Callable

from gpulearn.emulator.memory import Bytes
from gpulearn.findings import gap
from gpulearn.ptx.syntax import TYPE_BYTES, Number, Operand, Symbol, Unparsed, Variable

# `table+8`, or in a packed structure one byte of it, such as `0xFF00(table+8)`.
_POINTER = re.compile(r"(?:0[xX]([fF]{2}0*)\()?([\w$]+)(?:\+(\d+))?\)?")


def initialise(data: Bytes, variable: Variable, address_of: Callable[[str], int]) -> None:
    """`address_of` resolves a pointer to another variable or to a function, or raises KeyError."""
    size = TYPE_BYTES[variable.type]
    data[:] = 0
    try:
        values = [_value(item, address_of) % (1 << 8 * size) for item in variable.initial]
    except KeyError:
        raise gap(f"the initial value of {variable.name}") from None
    if values:
        data.view(f"u{size}")[: len(values)] = values


def _value(item: Operand, address_of: Callable[[str], int]) -> int:
    if isinstance(item, Number):
        return item.value
    if isinstance(item, Symbol):
        return address_of(item.name)
    match = _POINTER.fullmatch(item.text if isinstance(item, Unparsed) else "")
    if not match:
        raise KeyError(item)
    address, mask = address_of(match[2]) + int(match[3] or 0), match[1]
    return address >> 4 * (len(mask) - 2) & 0xFF if mask else address
