"""What a kernel asks of the card around it: spaces, caches, clocks and textures."""

from __future__ import annotations

import re

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.cooperative import GRID_WORKSPACE, not_cooperative
from gpulearn.emulator.decode_context import Form, Step, UnsupportedError
from gpulearn.emulator.events import Doubt
from gpulearn.emulator.isa.load_store import SPACES, cache_policy, ignore_cache_hints
from gpulearn.emulator.isa.table import decoder
from gpulearn.emulator.memory import SLOT_BITS
from gpulearn.emulator.regions import WINDOW_BITS
from gpulearn.findings import Finding
from gpulearn.ptx.syntax import Register, Symbol, Variable

CLOCKS = "a read of the GPU's clock, as in clock() or clock64(); the emulator keeps no time"
RESERVED = Variable("%reserved_smem", "shared", "b8", 1024)
PATIENCE = 1000  # what each look at the clock adds to a wait, in place of nanoseconds
_WAITING_HEADERS = re.compile(r"cuda/.*(barrier|pipeline|semaphore|threading_support)")


def read_surroundings(form: Form) -> Step | None:
    """The step for a `mov` from a special register that is more than a number, if it is one."""
    source = form.operands[1]
    name = source.name if isinstance(source, Symbol) else ""
    if name.startswith("%reserved_smem_offset"):
        return _reserved_memory(form)
    if name.startswith("%envreg"):
        return _grid_workspace(form, name)
    if name == "%globaltimer" and any(
        _WAITING_HEADERS.search(line.file) for line in form.instruction.lines
    ):
        return _time_waited(form)
    if name.startswith(("%clock", "%globaltimer")):
        raise UnsupportedError(CLOCKS)
    return None


def _reserved_memory(form: Form) -> Step:
    """Each block has shared memory for the libraries. Cooperative groups of warps meet in it."""
    form.names.variables[RESERVED.name] = RESERVED
    read = form.reader(Symbol(RESERVED.name), form.type)
    write = form.writer(form.operands[0], form.type)
    return lambda batch: write(batch, read(batch), None)


def _grid_workspace(form: Form, name: str) -> Step:
    """Read half of the address at which a cooperative launch's blocks meet. Others get null."""
    form.names.variables[GRID_WORKSPACE.name] = GRID_WORKSPACE
    read = form.reader(Symbol(GRID_WORKSPACE.name), "u64")
    write, null = form.writer(form.operands[0], "b32"), np.zeros(1, np.uint32)
    shift = {"%envreg1": 32, "%envreg2": 0}.get(name)
    if shift is None:
        raise UnsupportedError(name)

    def step(batch: Batch) -> None:
        def refuse(index: int) -> Finding:
            raise not_cooperative(batch.launch, form.site)

        if batch.launch.cooperative:
            write(batch, (read(batch) >> shift).astype(np.uint32), None)
        else:  # `this_grid()` fetches the address, but only `sync` uses it
            write(batch, null, batch.shadows.mark(Doubt(np.ones(1, bool), refuse), form.site))

    return step


def _time_waited(form: Form) -> Step:
    """libcu++ looks at the clock while it waits, to choose when to sleep and when to give up."""
    hidden = Register("%waited", "b64")
    read = form.reader(hidden, "u64")
    writers = [form.writer(item, "u64") for item in (hidden, form.operands[0])]

    def step(batch: Batch) -> None:
        now = read(batch) + PATIENCE
        for write in writers:
            write(batch, now, None)

    return step


@decoder("isspacep")
def is_in_space(form: Form) -> Step:
    space, (result, source) = form.require(SPACES), form.operands
    read, write, marks = form.reader(source, "u64"), form.writer(result, "pred"), form.marks(source)

    def step(batch: Batch) -> None:
        addresses = batch.active.pick(read(batch))
        slots = np.where(addresses >> 32, addresses >> SLOT_BITS << 32, addresses >> WINDOW_BITS)
        _, firsts, which = np.unique(slots, return_index=True, return_inverse=True)
        regions = [batch.memory.find(address) for address in addresses[firsts].tolist()]
        inside = np.array([(region.space if region else "global") == space for region in regions])
        write(batch, batch.active.spread(inside[which]), marks(batch))

    return step


@decoder("nanosleep", "pmevent", "prefetch", "prefetchu", "applypriority", "discard")
def no_effect(form: Form) -> Step:
    ignore_cache_hints(form)
    form.take("global", "local")
    form.take("L1", "L2", "mask")
    return lambda batch: None


@decoder("createpolicy.range", "createpolicy.cvt")
def cache_policy_for_range(form: Form) -> Step:
    form.take("global", "L2")
    return cache_policy(form)


@decoder("tex", "tld4", "txq", "suld", "sust", "sured", "suq")
def texture(form: Form) -> Step:
    raise UnsupportedError("a texture or surface, as in tex2D(); read an ordinary array instead")
