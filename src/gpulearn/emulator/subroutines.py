"""Calls that cannot be inlined: recursive ones, and those through a pointer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.flow import Block
from gpulearn.emulator.form import Form, Step
from gpulearn.emulator.inlining import call_parts
from gpulearn.findings import Finding, KernelError
from gpulearn.ptx.syntax import Instruction, Label, Module, Register, Symbol


@dataclass(frozen=True)
class Subroutine:
    """`formals` names its results and then its parameters. They alias the caller's own."""

    name: str
    blocks: list[Block]
    formals: list[str]


def _pointer(call: Instruction) -> Register | None:
    return next((it for it in call.operands[:2] if isinstance(it, Register)), None)


def callees(module: Module, body: list[Instruction | Label]) -> list[str]:
    """The module's functions that the calls left in `body` may reach."""
    calls = [it for it in body if isinstance(it, Instruction) and it.opcode == "call"]
    names = [call_parts(call)[1] for call in calls]
    if any(map(_pointer, calls)):
        code = (it for function in module.functions.values() for it in function.body)
        moves = (it for it in code if isinstance(it, Instruction) and it.opcode != "call")
        mentions = [operand for move in moves for operand in move.operands]
        mentions += [item for variable in module.variables for item in variable.initial]
        names += [item.name for item in mentions if isinstance(item, Symbol)]
    return [it for it in names if it in module.functions and not module.functions[it].is_kernel]


def call_step(form: Form, subroutines: dict[str, Subroutine]) -> Step | None:
    """None for any other instruction, and for a call that the CUDA runtime answers."""
    if form.instruction.opcode != "call":
        return None
    results, name, arguments = call_parts(form.instruction)
    pointer, addresses = _pointer(form.instruction), form.names.functions
    if pointer is None and name not in addresses:
        return None
    callee = pointer or Symbol(name)
    read, marks = form.reader(callee, "u64"), form.marks(callee)
    actuals = [form.reader(item, "u64") for item in results + arguments]
    form.touches_memory = True

    def step(batch: Batch) -> None:
        group, targets = batch.active, read(batch)
        batch.shadows.use(marks(batch), group, form.site, "calls")
        for target in np.unique(group.pick(targets)).tolist():
            batch.active = group.where(targets == target) or group
            found = next((it for it in subroutines.values() if addresses[it.name] == target), None)
            if found is None or len(found.formals) != len(actuals):
                raise _wild_call(batch, form, target)
            batch.call(found, [int(actual(batch)[0]) for actual in actuals], form.site)
        batch.active = group

    return step


def _wild_call(batch: Batch, form: Form, target: int) -> KernelError:
    who = batch.launch.describe(batch.first_thread + batch.active.lanes[0])
    message = f"{batch.launch.kernel.name} calls address {target:#x}, where no such function is"
    hint = "Look for a function pointer that was never set, or an index past the end of its table."
    return KernelError(Finding("out-of-bounds", message, form.site.at(f"{who} calls it"), hint))
