"""Finds the top-level statements that prepare an answer without binding any of its names.

They set a library's option, register a function, or fill a table. Experiments are left out.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterable, Set

from gpulearn.submission.slicing import (
    DEFINITIONS,
    LIBRARIES,
    Program,
    Statement,
    dotted_name,
    root_name,
    top_level,
)

_CONFIGURES = re.compile(
    r"(?:^|\.)(?:set_(?!printoptions|sync_debug)\w+|setrecursionlimit|register\w*|overload\w*"
    r"|(?:use|enable|disable)_\w+|custom_op|triton_op|define|impl|lower\w*|type_callable"
    r"|path\.(?:insert|append)|environ\.(?:setdefault|update)|putenv|filterwarnings|simplefilter)$"
)
_DYNAMIC = {"eval", "exec", "globals", "locals", "vars"}
_INTERACTIVE = {"__name__", "breakpoint", "display", "exit", "gpulearn", "input", "print", "quit"}


def with_side_effects(program: Program, names: Iterable[str], without: Set[int]) -> list[int]:
    """Return the statements that `names` need, and those that prepare them, in order to run."""
    names, extra = sorted(names), set[int]()
    while True:
        needed = program.needed(names, without=without, any_order=True, also=extra)
        found = _Preparation(program, set(names), needed).statements() - {*needed, *without}
        if not found - extra:
            return needed
        extra |= found


def reachable(program: Program, names: Iterable[str]) -> set[str]:
    """Return `names`, with every global name that their functions and classes may use."""
    found, waiting = set[str](), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            for position in program.binders[name][-1:]:
                statement = program.statements[position]
                program.spend(1 + len(statement.uses_when_called))
                waiting += statement.uses_when_called
    return found


def _called(nodes: Iterable[ast.AST]) -> list[ast.expr]:
    """Return what the nodes call for its effect alone, or apply as a decorator."""
    called = []
    for node in nodes:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            called.append(node.value.func)
        elif isinstance(node, DEFINITIONS):
            called += node.decorator_list
    for index, target in enumerate(called):
        while isinstance(target, ast.Call):
            called[index] = target = target.func
    return called


def _changed_inside(definition: ast.AST) -> set[str]:
    """Return the names that a function assigns as globals, stores into or calls a method of."""
    nodes = list(ast.walk(definition))
    changed = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    for node in nodes:
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            changed |= root_name(node)
    methods = (target for target in _called(nodes) if isinstance(target, ast.Attribute))
    return changed.union(*map(root_name, methods))


def _operators(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the PyTorch operators that the nodes name, as "ns::op" or as `torch.ops.ns.op`."""
    found = set()
    for node in nodes:
        match node:
            case ast.Constant(value=str(text)) if re.fullmatch(r"\w+::\w+", text):
                found.add(text)
            case ast.Attribute(ast.Attribute(ast.Attribute(attr="ops"), space), name):
                found.add(f"{space}::{name}")
    return found


def _is_mutable(statement: Statement) -> bool:
    value = getattr(statement.node, "value", None)
    containers = ast.Call, ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp
    return value is not None and any(isinstance(node, containers) for node in ast.walk(value))


class _Preparation:
    """Decides which statements prepare the needed ones."""

    def __init__(self, program: Program, entries: Set[str], needed: Iterable[int]) -> None:
        self._program, self._entries = program, entries
        own = [program.statements[position] for position in needed]
        own = [statement for statement in own if statement.node and not statement.is_import]
        self._cells = {statement.cell for statement in own}
        self._names = set[str]().union(*(statement.binds for statement in own))
        used = set[str]().union(*(statement.uses | statement.uses_when_called for statement in own))
        nodes = [node for statement in own if statement.node for node in ast.walk(statement.node)]
        self._operators = _operators(nodes)
        calls = (node.func for node in nodes if isinstance(node, ast.Call))
        kernels = {target.id for target in calls if isinstance(target, ast.Name)}
        self._tables = set[str]().union(*(value.binds for value in filter(_is_mutable, own)))
        self._tables -= kernels
        self._variables = {name for name in used if not self._is_code(name)}
        self._effects_of = functools.cache(self._effects_inside)
        cells = [statement for statement in program.statements if statement.cell in self._cells]
        for statement in cells:  # a view of a table, such as a module's constant memory
            is_view = isinstance(statement.node, ast.Assign) and statement.uses & self._tables
            if is_view and not self._reached(statement) & entries:
                self._tables |= statement.binds - kernels
        self._is_dynamic = bool(_DYNAMIC & used.union(*(statement.uses for statement in cells)))

    def statements(self) -> set[int]:
        return {
            position
            for position, statement in enumerate(self._program.statements)
            if statement.node and self._prepares(statement, statement.node)
        }

    def _binder(self, name: str) -> ast.stmt | None:
        binders = self._program.binders[name]
        return self._program.statements[binders[-1]].node if binders else None

    def _is_code(self, name: str) -> bool:
        return isinstance(self._binder(name), (*DEFINITIONS, ast.Import, ast.ImportFrom))

    def _is_library(self, name: str) -> bool:
        node = self._binder(name)
        if isinstance(node, ast.ImportFrom):
            return (node.module or "").partition(".")[0] in LIBRARIES
        aliases = node.names if isinstance(node, ast.Import) else []
        return bool(aliases) and all(alias.name.partition(".")[0] in LIBRARIES for alias in aliases)

    def _is_from_library(self, name: str) -> bool:
        """Whether a library's call made its value, as for a `torch.library.Library`."""
        value = getattr(self._binder(name), "value", None)
        return isinstance(value, ast.Call) and any(map(self._is_library, root_name(value.func)))

    def _reached(self, statement: Statement) -> set[str]:
        lambdas = () if statement.is_definition else statement.uses_when_called
        return reachable(self._program, [*statement.uses, *lambdas])

    def _effects_inside(self, name: str) -> tuple[bool, bool]:
        """Return whether a function changes one of the answer's variables, and a library."""
        if not isinstance(definition := self._binder(name), DEFINITIONS):
            return False, False
        changes = bool(_changed_inside(definition) & self._variables)
        return changes, self._configures(_called(ast.walk(definition)))

    def _configures(self, called: Iterable[ast.expr]) -> bool:
        return any(
            _CONFIGURES.search(dotted_name(target))
            for target in called
            for name in root_name(target)
            if name in self._names or self._is_library(name) or self._is_from_library(name)
        )

    def _prepares(self, statement: Statement, node: ast.stmt) -> bool:
        if "__name__" in statement.uses and isinstance(node, ast.If):
            return False
        nodes = list(top_level(node))
        called = _called(nodes)
        is_alone = isinstance(node, (ast.Expr, *DEFINITIONS))
        configures = is_alone and self._configures(called)
        if statement.cell not in self._cells:
            # Lessons change settings for their own demonstrations, so it must concern the answer.
            return configures and (
                bool(statement.uses & self._names)
                or bool(_operators(ast.walk(node)) & self._operators)
                or any(dotted_name(target).endswith("set_allocator") for target in called)
            )
        if configures:
            return True
        if isinstance(node, DEFINITIONS) and self._is_dynamic:
            return True
        if (reached := self._reached(statement)) & self._entries:
            return False
        for changes_variable, changes_library in map(self._effects_of, reached):
            if changes_variable or (is_alone and changes_library):
                return True
        if statement.uses & _INTERACTIVE or isinstance(node, ast.Assert | ast.Raise):
            return False
        if self._is_dynamic or self._configures(called):
            return True
        if any(map(self._is_library, statement.changes)):
            return True
        return bool((called or statement.changes) and statement.uses & self._tables)
