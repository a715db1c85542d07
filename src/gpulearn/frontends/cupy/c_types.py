"""C++ types, as far as a check of arguments or a finding's wording needs them."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from gpulearn.frontends.cupy.dwarf import Entry

_KINDS = {2: "bool", 4: "float", 5: "int", 6: "int", 7: "uint", 8: "uint"}  # by DWARF encoding
# These are structs around an integer, and stand for a float.
_SMALL_FLOATS = {"__half": "float16", "__nv_bfloat16": "bfloat16"}
_MOST_NUMBERS = 1024


@dataclass(frozen=True)
class Number:
    """`name` is NumPy's, or "pointer"."""

    name: str
    size: int

    @property
    def is_float(self) -> bool:
        return "float" in self.name

    @property
    def signless(self) -> str:
        return {"pointer": "int64", "bool": "int8"}.get(self.name, self.name.removeprefix("u"))


Numbers = tuple[tuple[int, Number], ...]  # each at its offset


@dataclass(frozen=True)
class Type:
    """An array's `size` and `numbers` are an element's. Empty `numbers` are unknown ones."""

    name: str
    size: int
    numbers: Numbers = ()
    target: Type | None = None  # of a pointer
    shape: tuple[int, ...] = ()

    @property
    def number(self) -> Number | None:
        """The one kind of number that it is made of, as float4 is of float32."""
        return only_number(self.numbers)


def only_number(numbers: Numbers) -> Number | None:
    kinds = {number for _, number in numbers}
    return kinds.pop() if len(kinds) == 1 else None


def _repeated(numbers: Numbers, size: int, count: int, start: int = 0) -> Numbers:
    copies = range(min(count, _MOST_NUMBERS))
    return tuple((start + n * size + at, it) for n in copies for at, it in numbers)[:_MOST_NUMBERS]


def numbers_in(dtype: np.dtype) -> Numbers:
    """A NumPy type in the same terms. A complex number is a pair of floats."""
    if dtype.subdtype:
        return _repeated(numbers_in(dtype.base), dtype.base.itemsize, math.prod(dtype.shape))
    if dtype.fields:
        fields = [(it[1], numbers_in(it[0])) for it in dtype.fields.values()]
        found = tuple((start + at, it) for start, inner in fields for at, it in inner)
        return found[:_MOST_NUMBERS] if all(inner for _, inner in fields) else ()
    if dtype.kind == "c":
        half = dtype.itemsize // 2
        return _repeated(((0, Number(f"float{8 * half}", half)),), half, 2)
    return () if dtype.type is np.void else ((0, Number(dtype.name, dtype.itemsize)),)


def from_entry(entry: Entry | None, follow_pointers: bool = True) -> Type:
    if entry is None:
        return Type("void", 0)
    name, size = entry.get("name", ""), entry.get("size", 0)
    if entry.tag == "pointer":
        target = from_entry(entry.get("type"), False) if follow_pointers else Type("…", 0)
        return Type(f"{target.name}*", 8, ((0, Number("pointer", 8)),), target)
    if entry.tag in ("typedef", "const", "qualified"):
        inner = from_entry(entry.get("type"), follow_pointers)
        shown = {"typedef": name, "const": f"const {inner.name}"}.get(entry.tag, inner.name)
        return inner if entry.tag == "const" and inner.target else replace(inner, name=shown)
    if entry.tag == "array":
        inner = from_entry(entry.get("type"), False)
        extents = [it.get("count", it.get("last", -1) + 1) for it in entry.children]
        return replace(inner, shape=(*extents, *inner.shape))
    if entry.tag == "enum":
        return Type(name, size, ((0, Number(f"int{8 * size}", size)),))
    if entry.tag == "number" and (kind := _KINDS.get(entry.get("encoding"))):
        return Type(name, size, ((0, Number(kind + f"{8 * size}" * (kind != "bool"), size)),))
    if name in _SMALL_FLOATS:
        return Type(name, size, ((0, Number(_SMALL_FLOATS[name], size)),))
    return Type(plain_name(name), size, _members(entry) if entry.tag == "struct" else ())


def _members(struct: Entry) -> Numbers:
    numbers: Numbers = ()
    for member in struct.children:
        if member.tag != "member" or not isinstance(place := member.get("offset"), tuple):
            continue
        inner = from_entry(member.get("type"), False)
        if member.get("bits") or not inner.numbers:
            return ()
        numbers += _repeated(inner.numbers, inner.size, math.prod(inner.shape), place[1])
    return numbers[:_MOST_NUMBERS]


def plain_name(symbol: str) -> str:
    """The last part of a mangled name: `count` for `_ZN5stats5countE`."""
    if not symbol.startswith("_Z"):
        return symbol
    symbol = re.sub(r"(E|_\d|_\$_\d+)$", "", symbol)
    endings = re.finditer(r"(?=(\d+)([A-Za-z_]\w*)$)", symbol)
    return next((it[2] for it in endings if int(it[1]) == len(it[2])), symbol)
