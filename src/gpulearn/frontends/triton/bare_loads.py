"""Finds, in Triton's own IR, the loads that have a mask and no `other`. PTX does not show that."""

from __future__ import annotations

import re
from pathlib import PurePath

from gpulearn.emulator.launch import Position
from gpulearn.ptx.parser import unescape

_LOAD = re.compile(r"= tt\.load ((?:%[^\s,]+(?:, )?)+).* loc\((#loc\d*)\)$", re.MULTILINE)
_ALIAS = re.compile(r"^(#loc\d*) = loc\((.*)\)$", re.MULTILINE)
_POSITION = re.compile(r'"(.*)":(\d+):(\d+)')


def bare_loads(ir: str) -> tuple[Position, ...]:
    """A helper function's load that is given an `other` by some of its callers is left out."""
    aliases = dict(_ALIAS.findall(ir))
    bare, padded = set[Position](), set[Position]()
    for operands, alias in _LOAD.findall(ir):
        count = operands.count("%")
        if count > 1 and (position := _position(alias, aliases)):
            (bare if count == 2 else padded).add(position)
    return tuple(sorted(bare - padded))


def _position(alias: str, aliases: dict[str, str]) -> Position | None:
    """A name or a call wraps the position of the line itself, which comes first."""
    text = aliases.get(alias, "")
    if match := _POSITION.fullmatch(text):
        file = unescape(re.sub(r"\\([0-9A-F]{2})", r"\\x\1", match[1]))  # MLIR writes bytes in hex
        return PurePath(file).name, int(match[2]), int(match[3])
    inner = re.search(r"#loc\d*", text)
    return _position(inner[0], aliases) if inner else None
