"""Loads and stores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.decode_context import Form, Locator, Step, UnsupportedError, Writer
from gpulearn.emulator.events import AccessKind, Fence, Signal, Transfer
from gpulearn.emulator.isa.table import decoder, elementwise
from gpulearn.emulator.lanes import Group, Lanes
from gpulearn.emulator.taint import Marks
from gpulearn.ptx.syntax import TYPE_BYTES, Address, Operand, Symbol

SPACES = ("global", "shared", "local", "const", "param")
SCOPES = ("cta", "gpu", "sys")
ORDERINGS = ("relaxed", "acquire", "release", "acq_rel")
_CACHE_HINTS = ("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "weak")


def ignore_cache_hints(form: Form) -> None:
    """They change how fast an access is, and never what it does."""
    hints = [w for w in form.unclaimed if w in _CACHE_HINTS or w.startswith(("L1::", "L2::"))]
    for word in hints:
        form.take(word)


def describe(
    form: Form, kind: AccessKind, space: str | None, dtype: Any, count: int = 1, **flags: bool
) -> Transfer:
    """Describe an access, and record its width: the narrowest sets the grain of the checks."""
    transfer = Transfer(form.site, kind, space, np.dtype(dtype), count, **flags)
    narrowest = form.names.narrowest
    narrowest[space] = min(narrowest.get(space, 4), transfer.width)
    return transfer


def fence(batch: Batch, kind: Fence | None) -> None:
    if kind:
        for observer in batch.observers:
            observer.on_fence(batch.active, kind)


def signal(batch: Batch, event: Signal) -> None:
    for observer in batch.signal_observers:
        observer.on_signal(event)


def implied_fences(ordering: str | None, block_scope: bool) -> tuple[Fence | None, Fence | None]:
    """Return the fences that an operation's ordering puts before it and after it."""
    return (
        Fence(block_scope, acquires=False) if ordering in ("release", "acq_rel") else None,
        Fence(block_scope, releases=False) if ordering in ("acquire", "acq_rel") else None,
    )


def _transfer(form: Form, kind: AccessKind, count: int) -> tuple[Transfer, str | None]:
    ignore_cache_hints(form)
    space, ordering = form.take(*SPACES), form.take(*ORDERINGS)
    flags = {"coherent": bool(ordering), "block_scope": form.take(*SCOPES) == "cta"}
    if int((form.take("v2", "v4", "v8") or "v1")[1]) != count or TYPE_BYTES[form.type] > 8:
        raise UnsupportedError
    volatile, dtype = bool(form.take("volatile")), f"u{TYPE_BYTES[form.type]}"
    form.polls = kind == "read" and (volatile or bool(ordering))
    return describe(form, kind, space, dtype, count, volatile=volatile, **flags), ordering


def columns(
    form: Form, operands: Sequence[Operand], type_: str
) -> Callable[[Batch, Group], tuple[Lanes, Marks]]:
    """Reads registers into a row for each member of a group, as unsigned values and as marks."""
    readers = [form.reader(operand, type_) for operand in operands]
    mark_readers = [form.marks(operand) for operand in operands]
    dtype = f"u{TYPE_BYTES[type_]}"

    def read(batch: Batch, group: Group) -> tuple[Lanes, Marks]:
        if len(readers) == 1:
            values = group.pick(readers[0](batch).view(dtype))[:, None]
        else:
            values = np.empty((group.count, len(readers)), dtype)
            for index, reader in enumerate(readers):
                values[:, index] = group.pick(reader(batch).view(dtype))
        if not batch.marks:
            return values, None
        found = [read_marks(batch) for read_marks in mark_readers]
        if all(marks is None for marks in found):
            return values, None
        clean = np.zeros(1, np.int64)
        return values, np.stack([group.pick(clean if m is None else m) for m in found], axis=1)

    return read


def column_writer(
    form: Form, operands: Sequence[Operand], type_: str
) -> Callable[[Batch, Lanes, Marks], None]:
    """The inverse of `columns`, for the active lanes."""
    writers = [form.writer(operand, type_) for operand in operands]

    def write(batch: Batch, values: Lanes, marks: Marks) -> None:
        if len(writers) == 1 and marks is None and batch.active.is_full:
            return writers[0](batch, values.ravel(), None)
        spread = batch.active.spread
        for index, writer in enumerate(writers):
            column = spread(np.ascontiguousarray(values[:, index]))
            writer(batch, column, None if marks is None else spread(marks[:, index]))

    return write


@decoder("ld", "ldu")
def load(form: Form) -> Step:
    results, address = form.items(0), form.operands[1]
    if (
        isinstance(address, Address)
        and isinstance(address.base, Symbol)
        and address.base.name in form.names.parameters
    ):
        return _load_argument(form, form.names.parameters[address.base.name], address.offset)
    transfer, ordering = _transfer(form, "read", len(results))
    locate, offset = form.address(address)
    if transfer.space == "param" and len(results) == 1:
        return _load_call_argument(transfer, locate, offset, form.writer(results[0], form.type))
    write = column_writer(form, results, form.type)

    def step(batch: Batch) -> None:
        write(batch, *batch.memory.load(transfer, locate(batch, batch.active), offset))

    def strong_step(batch: Batch) -> None:
        pattern = locate(batch, batch.active)
        write(batch, *batch.memory.load(transfer, pattern, offset))
        signal(batch, Signal(transfer, batch.active, pattern.addresses + offset, reads=True))
        fence(batch, acquire)

    _, acquire = implied_fences(ordering, transfer.block_scope)
    return strong_step if transfer.coherent or transfer.volatile else step


def _load_call_argument(transfer: Transfer, locate: Locator, offset: int, write: Writer) -> Step:
    """Load a device function's argument, and keep it as one value if all lanes got the same."""

    def step(batch: Batch) -> None:
        group = batch.active
        rows, marks = batch.memory.load(transfer, locate(batch, group), offset)
        values = group.spread(rows.ravel()) if np.count_nonzero(rows != rows[0]) else rows[0]
        write(batch, values, None if marks is None else group.spread(marks[:, 0]))

    return step


def _load_argument(form: Form, position: int, offset: int) -> Step:
    """Every lane gets the same value, so it stays an array of length 1."""
    form.require(("param", "param::entry"))
    form.take("v2", "v4")
    writers, size = [form.writer(item, form.type) for item in form.items(0)], TYPE_BYTES[form.type]

    def step(batch: Batch) -> None:
        for index, write in enumerate(writers):
            argument = batch.launch.arguments[position]
            write(batch, np.frombuffer(argument, f"u{size}", 1, offset + index * size), None)

    return step


@decoder("st")
def store(form: Form) -> Step:
    transfer, ordering = _transfer(form, "write", len(form.items(1)))
    (locate, offset), read = form.address(form.operands[0]), columns(form, form.items(1), form.type)

    release, _ = implied_fences(ordering, transfer.block_scope)

    def step(batch: Batch) -> None:
        fence(batch, release)
        group, pattern = batch.active, locate(batch, batch.active)
        batch.memory.store(transfer, pattern, offset, *read(batch, group))
        if transfer.coherent or transfer.volatile:
            signal(batch, Signal(transfer, group, pattern.addresses + offset, writes=True))

    return step


@decoder("cvta", types=("u32", "u64"))
def convert_address(form: Form) -> Step:
    form.take("to")
    form.require(SPACES)
    return elementwise(form, lambda address: address, [form.type] * 2)


@decoder("membar", "fence")
def memory_fence(form: Form) -> Step:
    ordering = form.take("sc", "acq_rel", "acquire", "release")
    scope = form.require((*SCOPES, "gl"))
    kind = Fence(scope == "cta", releases=ordering != "acquire", acquires=ordering != "release")
    return lambda batch: fence(batch, kind)


@decoder("createpolicy")
def cache_policy(form: Form) -> Step:
    """The policy is only ever a cache hint."""
    ignore_cache_hints(form)
    form.take("fractional")
    write, policy = form.writer(form.operands[0], "b64"), np.zeros(1, np.uint64)
    return lambda batch: write(batch, policy, None)
