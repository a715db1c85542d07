"""Reads the DWARF sections in the PTX of a debug build, where the compiler describes each variable.

They are lists of `.b8` and `.b64` directives with symbols among the numbers, not an ELF file.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

# The numbers are those of the DWARF standard, version 2.
_TAGS = {
    0x01: "array",
    0x02: "struct",
    0x04: "enum",
    0x05: "parameter",
    0x0D: "member",
    0x0F: "pointer",
    0x10: "pointer",
    0x13: "struct",
    0x16: "typedef",
    0x17: "union",
    0x1C: "member",  # a base class
    0x21: "extent",
    0x24: "number",
    0x26: "const",
    0x2E: "function",
    0x34: "variable",
    0x35: "qualified",
    0x37: "qualified",
}
_ATTRIBUTES = {
    0x02: "location",
    0x03: "name",
    0x0B: "size",
    0x0D: "bits",
    0x2F: "last",
    0x31: "origin",
    0x37: "count",
    0x38: "offset",
    0x3A: "file",
    0x3B: "line",
    0x3E: "encoding",
    0x47: "origin",
    0x49: "type",
    0x2007: "symbol",
}
_FIXED_FORMS = {1: 8, 5: 2, 6: 4, 7: 8, 11: 1, 12: 1, 14: 4, 16: 4, 17: 1, 18: 2, 19: 4, 20: 8}
_BLOCK_FORMS = {3: 2, 4: 4, 10: 1}  # and the bytes that give the block's length
_STRING, _VARIABLE_FORMS = 8, (13, 15, 21)
_ADD_CONSTANT = 0x23


@dataclass
class Entry:
    tag: str
    attributes: dict[str, Any]
    children: list[Entry] = field(default_factory=list)

    def get(self, name: str, default: Any = None) -> Any:
        """A definition leaves out what its declaration, the origin, has said."""
        origin = self.attributes.get("origin")
        return self.attributes.get(name, origin.get(name, default) if origin else default)

    def descendants(self) -> list[Entry]:
        return [it for child in self.children for it in (child, *child.descendants())]


class _Section:
    def __init__(self, ptx: str, name: str) -> None:
        body = re.search(rf"\.section\s+\.{name}\s*{{([^}}]*)}}", ptx)
        self.data, self.position = bytearray(), 0
        self.symbols: dict[int, str] = {}
        for bits, items in re.findall(r"\.b(\d+)\s+([^\n/]+)", body[1] if body else ""):
            for item in map(str.strip, items.split(",")):
                if not item.isdigit():
                    self.symbols[len(self.data)], item = item, "0"
                self.data += int(item).to_bytes(int(bits) // 8, "little")

    def fixed(self, size: int) -> int:
        self.position += size
        return int.from_bytes(self.data[self.position - size : self.position], "little")

    def number(self) -> int:
        """Seven bits to a byte, the lowest first."""
        byte = self.fixed(1)
        return byte if byte < 0x80 else byte - 0x80 + (self.number() << 7)

    def value(self, form: int) -> Any:
        if form in _FIXED_FORMS:
            return self.fixed(_FIXED_FORMS[form])
        if form in _VARIABLE_FORMS:
            return self.number()
        if form == _STRING:
            start, self.position = self.position, self.data.index(0, self.position) + 1
            return self.data[start : self.position - 1].decode(errors="replace")
        length = self.fixed(_BLOCK_FORMS[form]) if form in _BLOCK_FORMS else self.number()
        return self._place(self.position + length)

    def _place(self, end: int) -> tuple[str, int]:
        """The symbol and the offset that an expression adds up. A register gives neither."""
        symbol, offset = "", 0
        for at in range(self.position, end):
            if at in self.symbols:
                symbol, self.position = self.symbols[at], at + 8
        if self.position < end and self.fixed(1) == _ADD_CONSTANT:
            offset = self.number()
        self.position = end
        return symbol, offset


def read(ptx: str) -> Entry:
    """The tree of entries, with each reference to a type or an origin followed."""
    table, layouts = _Section(ptx, "debug_abbrev"), {}
    while code := table.number():
        tag, has_children = _TAGS.get(table.number(), ""), table.fixed(1)
        pairs = list(iter(lambda: (table.number(), table.number()), (0, 0)))
        layouts[code] = tag, has_children, pairs
    info, entries = _Section(ptx, "debug_info"), {}
    info.position = 11  # past the unit's header
    parents = [root := Entry("", {})]
    while parents and info.position < len(info.data):
        start = info.position
        if not (code := info.number()):
            parents.pop()
            continue
        tag, has_children, pairs = layouts[code]
        values = {_ATTRIBUTES.get(name, ""): info.value(form) for name, form in pairs}
        entry = entries[start] = Entry(tag, values)
        parents[-1].children.append(entry)
        if has_children:
            parents.append(entry)
    for entry in entries.values():
        for name in entry.attributes.keys() & {"type", "origin"}:
            entry.attributes[name] = entries.get(entry.attributes[name])
    return root
