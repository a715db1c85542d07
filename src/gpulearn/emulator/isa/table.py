"""Registers instructions under the names that the PTX manual gives them, and looks them up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.decode_context import Form, Step, UnsupportedError
from gpulearn.emulator.lanes import Lanes
from gpulearn.ptx.syntax import TYPE_BYTES

SIGNED = ("s16", "s32", "s64")
INTEGERS = (*SIGNED, "u16", "u32", "u64")
BITS = ("b16", "b32", "b64")
FLOATS = ("f16", "bf16", "f16x2", "bf16x2", "f32", "f64")

Builder = Callable[[Form], Step]
Compute = Callable[..., Lanes]
F = TypeVar("F", bound=Compute)


@dataclass(frozen=True)
class _Entry:
    modifiers: tuple[str, ...]
    types: Collection[str] | None
    builder: Builder


_TABLE: dict[str, list[_Entry]] = defaultdict(list)


def decoder(*names: str, types: Collection[str] | None = None) -> Callable[[Builder], Builder]:
    """Register a function that reads an instruction's form once, and returns the step to run."""

    def register(builder: Builder) -> Builder:
        for name in names:
            opcode, *modifiers = name.split(".")
            _TABLE[opcode].append(_Entry(tuple(modifiers), types, builder))
            _TABLE[opcode].sort(key=lambda entry: -len(entry.modifiers))
        return builder

    return register


def instruction(name: str, *, types: Collection[str], signature: str = "") -> Callable[[F], F]:
    """Register a function of lanes.

    `signature` gives the types of the result and the sources where they are not all the
    instruction's own type, `t`. `w` is the type twice as wide.
    """

    def register(compute: F) -> F:
        def builder(form: Form) -> Step:
            own = {"t": form.type, "w": f"{form.type[0]}{TYPE_BYTES[form.type] * 16}"}
            words = signature.split() or ["t"] * (compute.__code__.co_argcount + 1)
            return elementwise(form, compute, [own.get(word, word) for word in words])

        decoder(name, types=types)(builder)
        return compute

    return register


def elementwise(form: Form, compute: Compute, types: Sequence[str]) -> Step:
    """The step for `result = compute(*sources)`. A doubt about any source passes to the result."""
    if len(types) != len(form.operands):
        raise UnsupportedError
    result, *sources = form.operands
    readers = [form.reader(item, type_) for item, type_ in zip(sources, types[1:], strict=True)]
    write, marks = form.writer(result, types[0]), form.marks(*sources)

    def step(batch: Batch) -> None:
        write(batch, compute(*[read(batch) for read in readers]), marks(batch))

    def step_of_one(batch: Batch) -> None:
        write(batch, compute(first(batch)), marks(batch) if batch.marks else None)

    def step_of_two(batch: Batch) -> None:
        write(batch, compute(first(batch), last(batch)), marks(batch) if batch.marks else None)

    def step_of_three(batch: Batch) -> None:
        values = compute(first(batch), middle(batch), last(batch))
        write(batch, values, marks(batch) if batch.marks else None)

    if not 1 <= len(readers) <= 3:
        return step
    first, middle, last = readers[0], readers[len(readers) // 2], readers[-1]
    return (step_of_one, step_of_two, step_of_three)[len(readers) - 1]


def build(form: Form) -> Step:
    for entry in _TABLE.get(form.instruction.opcode, ()):
        if entry.types is not None and form.type not in entry.types:
            continue
        if all(word in form.unclaimed for word in entry.modifiers):
            for word in entry.modifiers:
                form.take(word)
            step = entry.builder(form)
            if not form.unclaimed:
                return step
            break
    raise UnsupportedError
