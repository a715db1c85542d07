"""Inlines a kernel's function calls, and runs those that cannot be inlined.

After inlining, lanes need no call stack, and a called function reconverges like any other code.
Only a recursive or indirect call is left to run as a subroutine.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.cfg import BasicBlock
from gpulearn.emulator.decode_context import DecodeContext, Step
from gpulearn.emulator.events import Use
from gpulearn.findings import Finding, KernelError, Kind
from gpulearn.ptx.syntax import (
    Address,
    Function,
    Instruction,
    Label,
    Module,
    Number,
    Operand,
    Register,
    SourceLine,
    Symbol,
    Variable,
    Vector,
)

MAX_INSTRUCTIONS = 200_000


def call_parts(call: Instruction) -> tuple[tuple[Operand, ...], str, tuple[Operand, ...]]:
    """Return the results, the callee's name and the arguments of `call (r), f, (a, b)`."""
    operands = list(call.operands)
    first = operands.pop(0) if isinstance(operands[0], Vector) else None
    results = first.items if isinstance(first, Vector) else ()
    name = operands[0].name if isinstance(operands[0], Symbol) else "a function pointer"
    arguments = operands[1].items if len(operands) > 1 and isinstance(operands[1], Vector) else ()
    return results, name, arguments


class InlinedBody:
    """A function and its callees, flattened into one list of instructions.

    A call that cannot be inlined stays a `call`. With `as_subroutine`, `kernel` may be any
    function. Its names then get a suffix, and `formals` holds those of its results and parameters.
    """

    def __init__(self, module: Module, kernel: Function, *, as_subroutine: bool = False) -> None:
        self.body: list[Instruction | Label] = []
        self.variables: dict[str, Variable] = {item.name: item for item in module.variables}
        self._module, self._prefix = module, f"#{kernel.name}" if as_subroutine else ""
        self._copies = itertools.count(1)
        own = kernel.results + kernel.parameters if as_subroutine else ()
        self.formals = [item.name + self._prefix for item in own]
        names = {item.name: item.name + self._prefix for item in own}
        self.variables |= {
            names[variable.name]: replace(variable, name=names[variable.name]) for variable in own
        }
        self._add(kernel, self._prefix, names, (), ())
        if as_subroutine:
            self.body.append(Label("return" + self._prefix))

    def _add(
        self,
        function: Function,
        suffix: str,
        names: dict[str, str],
        callers: tuple[SourceLine, ...],
        stack: tuple[str, ...],
    ) -> None:
        # At one depth of recursion, every copy of a function can share one set of its variables.
        for variable in function.variables:
            private = suffix and variable.space != "shared"
            names[variable.name] = f"{variable.name}@{function.name}" if private else variable.name
            self.variables[names[variable.name]] = replace(variable, name=names[variable.name])
        names |= {
            label.name: label.name + suffix for label in function.body if isinstance(label, Label)
        }
        stack += (function.name,)
        for item in function.body:
            if isinstance(item, Label):
                self.body.append(Label(names[item.name]))
                continue
            if suffix:
                item = _renamed(item, suffix, names, callers)
            if item.opcode == "ret" and suffix:
                jump = (Symbol("return" + suffix),)
                self.body.append(replace(item, opcode="bra", modifiers=(), operands=jump))
            elif item.opcode == "brx" and isinstance(item.operands[1], Vector) and not item.guard:
                self._switch(item, item.operands[1].items)
            elif item.opcode != "call" or not self._inline(item, stack):
                self.body.append(item)

    def _switch(self, jump: Instruction, labels: tuple[Operand, ...]) -> None:
        """Replace a jump table with a test for each of its entries."""
        chosen = Register("%case", "pred")
        for index, label in enumerate(labels):
            test = (chosen, jump.operands[0], Number(index))
            self.body.append(Instruction("setp", ("eq", "u32"), test, None, jump.lines))
            self.body.append(Instruction("bra", (), (label,), chosen, jump.lines))

    def _inline(self, call: Instruction, stack: tuple[str, ...]) -> bool:
        results, name, arguments = call_parts(call)
        callee = self._module.functions.get(name)
        actual = [item.name for item in results + arguments if isinstance(item, Symbol)]
        if callee is None or name in stack or len(self.body) > MAX_INSTRUCTIONS:
            return False
        formal = [item.name for item in callee.results + callee.parameters]
        if len(formal) != len(actual):
            return False
        suffix = f"{self._prefix}#{next(self._copies)}"
        if call.guard:
            unless = replace(call.guard, negated=not call.guard.negated)
            jump = (Symbol("return" + suffix),)
            self.body.append(Instruction("bra", (), jump, unless, call.lines))
        self._add(callee, suffix, dict(zip(formal, actual, strict=True)), call.lines, stack)
        self.body.append(Label("return" + suffix))
        return True


def _renamed(
    instruction: Instruction, suffix: str, names: dict[str, str], callers: tuple[SourceLine, ...]
) -> Instruction:
    def rename(operand: Operand) -> Operand:
        match operand:
            case Register():
                return replace(operand, name=operand.name + suffix)
            case Symbol(name):
                return Symbol(names.get(name, name))
            case Address(base, offset):
                inner = rename(base)
                return Address(inner, offset) if isinstance(inner, Register | Symbol) else operand
            case Vector(items):
                return Vector(tuple(map(rename, items)))
        return operand

    guard = instruction.guard
    return replace(
        instruction,
        operands=tuple(map(rename, instruction.operands)),
        guard=guard and replace(guard, name=guard.name + suffix),
        lines=instruction.lines + callers,
    )


@dataclass(frozen=True)
class Subroutine:
    """A decoded function that was not inlined.

    `formals` names its results and then its parameters. They alias the caller's own.
    """

    name: str
    blocks: list[BasicBlock]
    formals: list[str]


def _pointer(call: Instruction) -> Register | None:
    return next((operand for operand in call.operands[:2] if isinstance(operand, Register)), None)


def callees(module: Module, body: list[Instruction | Label]) -> list[str]:
    """Return the module's functions that the calls left in `body` may reach."""
    calls = [item for item in body if isinstance(item, Instruction) and item.opcode == "call"]
    names = [call_parts(call)[1] for call in calls]
    if any(map(_pointer, calls)):
        code = (item for function in module.functions.values() for item in function.body)
        moves = (item for item in code if isinstance(item, Instruction) and item.opcode != "call")
        mentions = [operand for move in moves for operand in move.operands]
        mentions += [item for variable in module.variables for item in variable.initial]
        names += [item.name for item in mentions if isinstance(item, Symbol)]
    return [
        name for name in names if name in module.functions and not module.functions[name].is_kernel
    ]


def call_step(context: DecodeContext, subroutines: dict[str, Subroutine]) -> Step | None:
    """Return the step that calls a subroutine, or None for a system call or another instruction."""
    if context.instruction.opcode != "call":
        return None
    results, name, arguments = call_parts(context.instruction)
    pointer, addresses = _pointer(context.instruction), context.names.functions
    if pointer is None and name not in addresses:
        return None
    callee = pointer or Symbol(name)
    read, read_taint = context.reader(callee, "u64"), context.taint_reader(callee)
    actuals = [context.reader(item, "u64") for item in results + arguments]
    context.touches_memory = True

    def step(batch: Batch) -> None:
        group, targets = batch.active, read(batch)
        batch.tracker.use(read_taint(batch), group, context.site, Use.CALL)
        for target in np.unique(group.pick(targets)).tolist():
            batch.active = group.where(targets == target) or group
            found = next(
                (
                    subroutine
                    for subroutine in subroutines.values()
                    if addresses[subroutine.name] == target
                ),
                None,
            )
            if found is None or len(found.formals) != len(actuals):
                raise _wild_call(batch, context, target)
            batch.call(found, [int(actual(batch)[0]) for actual in actuals], context.site)
        batch.active = group

    return step


def _wild_call(batch: Batch, context: DecodeContext, target: int) -> KernelError:
    who = batch.launch.describe(batch.first_thread + batch.active.lanes[0])
    message = f"{batch.launch.kernel.name} calls address {target:#x}, where no such function is"
    hint = "Look for a function pointer that was never set, or an index past the end of its table."
    return KernelError(
        Finding(Kind.OUT_OF_BOUNDS, message, context.site.at(f"{who} calls it"), hint)
    )
