"""Computes where ptxas puts shared and local variables, as far as alignment depends on it.

ptxas packs static shared variables at their declared alignment: the kernel's own in the order of
their declarations, then the module's, then those of the functions that it calls. Dynamic shared
memory follows at a multiple of 16 bytes. A thread's stack frame ends at a multiple of 16 bytes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpulearn.emulator.launch import Kernel
from gpulearn.emulator.program import decode
from gpulearn.ptx.parser import parse
from gpulearn.ptx.syntax import Variable

WIDEST_ACCESS = 16
_FRAME_ALIGNMENT = 8


@dataclass(frozen=True)
class Placement:
    skew: int  # bytes from a multiple of `WIDEST_ACCESS` to its start
    assured: int  # the alignment that it would have in any order of the variables


def placements(kernel: Kernel) -> dict[str, Placement]:
    """Return the placement of each variable, by name, whose alignment is not assured.

    A debug build keeps variables that the real one drops, and so has no such layout.
    """
    if kernel.language not in ("cuda", "numba") or kernel.is_for_debugger:
        return {}
    module, program = parse(kernel.ptx), decode(kernel)
    own, used = program.function.variables, program.names.addressed
    called = (variable for function in module.functions.values() for variable in function.variables)
    static = (v for v in (*own, *module.variables, *called) if v.space == "shared" and v.size)
    shared = [variable for variable in dict.fromkeys(static) if variable.name in used]
    found = _shared(shared) | _local([variable for variable in own if variable.space == "local"])
    if kernel.language == "numba":  # it goes through a linker, which may choose another order
        found = {name: replace(place, skew=0) for name, place in found.items()}
    return {name: place for name, place in found.items() if place.assured < WIDEST_ACCESS}


def _shared(variables: list[Variable]) -> dict[str, Placement]:
    found = {}
    for variable, offset in _packed(variables):
        others = math.gcd(WIDEST_ACCESS, *(v.size for v in variables if v is not variable))
        found[variable.name] = Placement(offset % WIDEST_ACCESS, max(variable.alignment, others))
    return found


def _local(variables: list[Variable]) -> dict[str, Placement]:
    packed = _packed(variables)
    alignment = max([_FRAME_ALIGNMENT, *(variable.alignment for variable in variables)])
    frame = _round_up(max((offset + v.size for v, offset in packed), default=0), alignment)
    return {
        variable.name: Placement((offset - frame) % WIDEST_ACCESS, math.gcd(alignment, offset))
        for variable, offset in packed
    }


def _packed(variables: Iterable[Variable]) -> list[tuple[Variable, int]]:
    packed, end = [], 0
    for variable in variables:
        start = _round_up(end, variable.alignment)
        packed.append((variable, start))
        end = start + variable.size
    return packed


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
