"""Calls to the functions that CUDA provides on a card, and the ways that a kernel stops itself."""

from __future__ import annotations

from collections.abc import Callable

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.form import Form, Step, UnsupportedError
from gpulearn.emulator.inlining import call_parts
from gpulearn.emulator.instructions.table import Builder, decoder
from gpulearn.emulator.regions import Region
from gpulearn.findings import Finding, KernelError
from gpulearn.ptx.syntax import Operand, Symbol

MAX_TEXT = 4096
_HEAP = "malloc, free, new or delete in a kernel; allocate on the host, and pass the array in"
_LAUNCHES = "a launch from inside a kernel; launch both from the host"
# By how the function's name starts.
MISSING = {
    "malloc": _HEAP,
    "free": _HEAP,
    "cudaLaunchDevice": _LAUNCHES,
    "cudaGetParameterBuffer": _LAUNCHES,
    "__cudaCDP": _LAUNCHES,
}
_PROVIDED: dict[str, Builder] = {}


def provided(name: str) -> Callable[[Builder], Builder]:
    """Register the decoder of calls to a function."""
    return lambda builder: _PROVIDED.setdefault(name, builder)


@decoder("call")
def call(form: Form) -> Step:
    """Only calls that were not inlined come here."""
    form.take("uni")
    name = call_parts(form.instruction)[1]
    if name in _PROVIDED:
        return _PROVIDED[name](form)
    known = (what for start, what in MISSING.items() if name.startswith(start))
    raise UnsupportedError(next(known, f"a call to {name}, which is not in this module"))


class Thread:
    """One lane's view of memory, for functions that run a thread at a time. No check sees it."""

    def __init__(self, batch: Batch, lane: int) -> None:
        self.batch, self.lane = batch, lane

    def place(self, address: int, size: int) -> tuple[Region, slice] | None:
        region = self.batch.memory.find(address)
        if region is None or not 0 <= (offset := address - region.address) < region.size:
            return None
        owner = (
            self.lane // self.batch.launch.block_lanes if region.space == "shared" else self.lane
        )
        start = offset + owner * region.stride
        return region, slice(start, start + min(size, region.size - offset))

    def read(self, address: int, size: int) -> bytes:
        place = self.place(address, size)
        return (place[0].data[place[1]].tobytes() if place else b"").ljust(size, b"\0")

    def string(self, address: int) -> bytes:
        return self.read(address, MAX_TEXT).split(b"\0")[0]

    def _address(self, parameter: Operand) -> int:
        if not isinstance(parameter, Symbol):
            raise UnsupportedError
        return self.batch.address_of(parameter.name)

    def pointer(self, argument: Operand) -> int:
        return int.from_bytes(self.read(self._address(argument), 8), "little")

    def give(self, result: Operand, value: bytes) -> None:
        if place := self.place(self._address(result), len(value)):
            place[0].data[place[1]] = list(value)


def _stop(batch: Batch, form: Form, message: str) -> KernelError:
    note = f"{batch.launch.describe(batch.first_thread + batch.active.lanes[0])} stops"
    return KernelError(Finding("exception", message, form.site.at(note)))


@decoder("trap", "brkpt")
def trap(form: Form) -> Step:
    def step(batch: Batch) -> None:
        raise _stop(batch, form, f"{batch.launch.kernel.name} stopped itself, with a trap")

    return step


@provided("__assertfail")
def failed_assertion(form: Form) -> Step:
    expression = call_parts(form.instruction)[2][0]

    def step(batch: Batch) -> None:
        thread = Thread(batch, int(batch.active.lanes[0]))
        text = thread.string(thread.pointer(expression)).decode(errors="replace")
        # A frontend compiled this one in, to check the kernel's input: kind | message | hint.
        if text.startswith("bad-argument | ") and text.count(" | ") == 2:
            kind, cause, hint = text.split(" | ")
            places = (*form.site.at("makes it"), *batch.launch.caller)
            raise KernelError(Finding(kind, f"{batch.launch.kernel.name}: {cause}", places, hint))
        message = f"an assertion failed in {batch.launch.kernel.name}"
        raise _stop(batch, form, f"{message}: {text}" if text else message)

    return step
