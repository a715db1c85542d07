"""Flattens a kernel and the functions that it calls into one list of instructions.

Lanes then need no call stack, and code in a called function reconverges like any other. Only a
recursive call, or one through a pointer, is left to run as a subroutine.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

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
    """The results, the callee's name and the arguments of `call (r), f, (a, b)`."""
    operands = list(call.operands)
    first = operands.pop(0) if isinstance(operands[0], Vector) else None
    results = first.items if isinstance(first, Vector) else ()
    name = operands[0].name if isinstance(operands[0], Symbol) else "a function pointer"
    arguments = operands[1].items if len(operands) > 1 and isinstance(operands[1], Vector) else ()
    return results, name, arguments


class Flattened:
    """A call that cannot be inlined stays a `call`.

    As a subroutine, `kernel` is any function. Its names get a suffix, and `formals` are the names
    that its results and parameters then have.
    """

    def __init__(self, module: Module, kernel: Function, *, as_subroutine: bool = False) -> None:
        self.body: list[Instruction | Label] = []
        self.variables: dict[str, Variable] = {item.name: item for item in module.variables}
        self._module, self._prefix = module, f"#{kernel.name}" * as_subroutine
        self._copies = itertools.count(1)
        own = kernel.results + kernel.parameters if as_subroutine else ()
        self.formals = [item.name + self._prefix for item in own]
        names = {item.name: item.name + self._prefix for item in own}
        self.variables |= {names[it.name]: replace(it, name=names[it.name]) for it in own}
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
        names |= {it.name: it.name + suffix for it in function.body if isinstance(it, Label)}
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
        """A jump through a table becomes a test for each of its entries."""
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
