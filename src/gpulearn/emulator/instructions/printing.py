"""The calls that the CUDA runtime provides: `printf`, and the failure of an `assert`."""

from __future__ import annotations

import re
import struct

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.form import Form, Step, UnsupportedError
from gpulearn.emulator.inlining import call_parts
from gpulearn.emulator.instructions.table import decoder
from gpulearn.emulator.instructions.warps import trap
from gpulearn.ptx.syntax import Symbol

MAX_TEXT = 4096
_FIELD = re.compile(r"%([-+ #0]*\d*(?:\.\d+)?)(hh|h|ll|l|z)?([diuoxXcfFeEgGsp%])")


@decoder("call")
def call(form: Form) -> Step:
    """Only calls that were not inlined come here."""
    form.take("uni")
    _, name, arguments = call_parts(form.instruction)
    if name == "__assertfail":
        return trap(form)
    if name != "vprintf":
        raise UnsupportedError(f"a call to {name}, which is recursive or not in this module")
    parameters = [item.name for item in arguments if isinstance(item, Symbol)]
    form.touches_memory = True

    def step(batch: Batch) -> None:
        batch.memory.serial_steps += 8 * batch.active.count
        for lane in batch.active.lanes.tolist():
            template, values = (
                int.from_bytes(_peek(batch, lane, batch.address_of(name), 8), "little")
                for name in parameters
            )
            text = _format(batch, lane, _string(batch, lane, template), values)
            for observer in batch.observers:
                observer.on_print(text)

    return step


def _peek(batch: Batch, lane: int, address: int, size: int) -> bytes:
    region = batch.memory.find(address)
    if region is None or address < region.address:
        return bytes(size)
    owner = lane // batch.launch.block_lanes if region.space == "shared" else lane
    start = address - region.address + owner * region.stride
    return region.data[start : start + size].tobytes().ljust(size, b"\0")


def _string(batch: Batch, lane: int, address: int) -> str:
    return _peek(batch, lane, address, MAX_TEXT).split(b"\0")[0].decode(errors="replace")


def _format(batch: Batch, lane: int, template: str, address: int) -> str:
    """C's rules: the values lie one after another, each aligned to its own size."""

    def field(match: re.Match[str]) -> str:
        nonlocal address
        flags, length, letter = match.groups()
        if letter == "%":
            return "%"
        wide = length in ("l", "ll", "z") or letter in "sp"
        code = "d" if letter in "fFeEgG" else ("iq" if letter in "di" else "IQ")[wide]
        size = struct.calcsize(code)
        address += -address % size + size
        (value,) = struct.unpack(code, _peek(batch, lane, address - size, size))
        if letter == "p":
            return hex(value)
        if letter == "s":
            return f"%{flags}s" % _string(batch, lane, value)
        return f"%{flags}{letter}" % (value & 0xFF if letter == "c" else value)

    return _FIELD.sub(field, template)
