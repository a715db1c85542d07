"""Parses the operands of one instruction."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from dataclasses import replace

from gpulearn.ptx.syntax import Address, Number, Operand, Register, Symbol, Unparsed, Vector

Resolver = Callable[[str], Register | Symbol]

_ITEM = re.compile(r"\s*(\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*)")
_NAME = re.compile(r"[A-Za-z_$%][\w$.@]*")
_INTEGER = re.compile(r"([-+]?)(0[xX][0-9a-fA-F]+|0[bB][01]+|\d+)U?")
_FLOAT_BITS = re.compile(r"0([fFdD])([0-9a-fA-F]+)")
_DECIMAL = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+)([eE][-+]?\d+)?")


def parse_operands(text: str, resolve: Resolver) -> tuple[Operand, ...]:
    return tuple(_operand(item.strip(), resolve) for item in _ITEM.findall(text))


def _operand(text: str, resolve: Resolver) -> Operand:
    if _NAME.fullmatch(text):
        return resolve(text)
    if text[0] in "{(":
        return Vector(parse_operands(text[1:-1], resolve))
    if text[0] == "[":
        return _address(text[1:-1], resolve) or Unparsed(text)
    if "|" in text:
        return Vector(parse_operands(text.replace("|", ","), resolve))
    if text[0] == "!" and isinstance(inner := resolve(text[1:].strip()), Register):
        return replace(inner, negated=True)
    return _number(text) or Unparsed(text)


def _address(text: str, resolve: Resolver) -> Address | None:
    head, *terms = "".join(text.split()).replace("+-", "-").replace("-", "+-").split("+")
    base = _operand(head or "0", resolve)
    offsets = [_number(term) for term in terms]
    if not isinstance(base, Register | Symbol | Number) or None in offsets:
        return None
    return Address(base, sum(offset.value for offset in offsets if offset))


def _number(text: str) -> Number | None:
    if match := _FLOAT_BITS.fullmatch(text):
        return Number(int(match[2], 16), 4 if match[1] in "fF" else 8)
    if match := _INTEGER.fullmatch(text):
        digits = match[2]
        value = int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
        return Number(-value if match[1] == "-" else value)
    if _DECIMAL.fullmatch(text):
        return Number(int.from_bytes(struct.pack("<d", float(text)), "little"), 8)
    return None
