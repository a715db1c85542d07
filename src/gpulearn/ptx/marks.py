"""The instructions that a frontend adds to an instrumented build. They are not PTX.

    checkindex.s64 result, index, extent, axis, name;   the index, doubted if it is outside the axis
    uninit.bN result, name, line;                       the value of a variable that has none
    opaque.b32 result, value;                           the value, which the compiler cannot fold

None has side effects, so the compiler drops those whose results nothing uses.
"""

from __future__ import annotations

import re

OPCODES = ("checkindex", "uninit", "opaque")
_MARK = re.compile(rf"^\s*(?:{'|'.join(OPCODES)})\.[bs]\d+ ", re.MULTILINE)


def if_marked(ptx: str) -> str:
    """Return the PTX if a mark has survived optimization, and otherwise nothing."""
    return ptx if _MARK.search(ptx) else ""


def encode_name(name: str) -> str:
    """Spell any text as a PTX identifier."""
    return f"name_{name.encode().hex()}"


def decode_name(symbol: str) -> str:
    return bytes.fromhex(symbol.removeprefix("name_")).decode()
