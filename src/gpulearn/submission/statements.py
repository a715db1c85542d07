"""What each top-level statement of a cell binds, uses and changes."""

from __future__ import annotations

import ast
import re
import symtable
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpulearn.submission.salvage import UNPARSABLE, Broken, Salvaged

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_RUNS_AT_ONCE = ("listcomp", "setcomp", "dictcomp", "genexpr")
_DEFINED = re.compile(r"^ {0,3}(?:async +)?(?:[Dd]ef|class) +(\w+)", re.MULTILINE)
_ASSIGNED = re.compile(r"^(\w+) *=", re.MULTILINE)


@dataclass
class Statement:
    """`index` counts those of its cell that parse. One that does not is `broken`."""

    cell: int
    line: int
    index: int = 0
    node: ast.stmt | None = None
    broken: Broken | None = None
    binds: set[str] = field(default_factory=set)
    uses: set[str] = field(default_factory=set)
    uses_when_called: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)
    calls: set[tuple[str, str]] = field(default_factory=set)  # a name, and a method of it

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def is_definition(self) -> bool:
        if self.broken:
            return bool(_DEFINED.search(self.broken.text))
        return isinstance(self.node, DEFINITIONS)

    @property
    def may_not_bind(self) -> bool:
        return isinstance(self.node, ast.If | ast.For | ast.While | ast.Try | ast.Match)


def root_name(node: ast.expr) -> set[str]:
    """Return the `a` of `a.b[c]`, if the expression starts with a name."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return {node.id} if isinstance(node, ast.Name) else set()


def dotted_name(node: ast.expr) -> str:
    """Return the attributes that an expression ends in, such as `a.b.c`, or `.c` for `a().c`."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(parts)])


def top_level(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes of a statement, without those inside its functions and classes."""
    nodes = [node]
    while nodes:
        yield (node := nodes.pop())
        if not isinstance(node, (*DEFINITIONS, ast.Lambda)):
            nodes += ast.iter_child_nodes(node)


def _only_in_comprehensions(node: ast.stmt) -> set[str]:
    """Return the comprehension variables, which Python 3.12 lists with the enclosing scope."""
    nodes = list(top_level(node))
    loops = (item for item in nodes if isinstance(item, ast.comprehension))
    inner = {name for loop in loops for name in ast.walk(loop.target) if isinstance(name, ast.Name)}
    names = (item for item in nodes if isinstance(item, ast.Name) and item not in inner)
    stored = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return {name.id for name in inner} - stored


def _describe(cell: int, index: int, node: ast.stmt) -> Statement:
    statement = Statement(cell, node.lineno - 1, index, node)
    try:
        table = symtable.symtable(ast.unparse(node), "cell", "exec")
    except UNPARSABLE:  # compiling will raise the same, if the answer needs it
        targets = getattr(node, "targets", [])
        statement.binds = {node.name} if isinstance(node, DEFINITIONS) else set()
        statement.binds |= {it.id for it in targets if isinstance(it, ast.Name)}
        return statement
    symbols = table.get_symbols()
    statement.binds = {it.get_name() for it in symbols if it.is_assigned() or it.is_imported()}
    statement.uses = {it.get_name() for it in symbols if it.is_referenced()}
    statement.binds -= _only_in_comprehensions(node)
    scopes = [(scope, True) for scope in table.get_children()]
    while scopes:
        scope, at_once = scopes.pop()
        at_once &= scope.get_type() == "class" or scope.get_name() in _RUNS_AT_ONCE
        names = statement.uses if at_once else statement.uses_when_called
        names.update(it.get_name() for it in scope.get_symbols() if it.is_global())
        scopes += [(inner, at_once) for inner in scope.get_children()]
    for item in top_level(node):
        if isinstance(item, ast.AugAssign):
            statement.uses |= root_name(item.target)
        elif isinstance(item, ast.Attribute | ast.Subscript) and isinstance(item.ctx, ast.Store):
            statement.changes |= root_name(item)
        elif isinstance(item, ast.alias) and item.name == "*":
            statement.binds.add("*")
        elif isinstance(item, ast.Expr) and isinstance(item.value, ast.Call):
            called = item.value.func
            if isinstance(called, ast.Attribute):
                statement.calls |= {(name, called.attr) for name in root_name(called)}
    return statement


def statements_of(cell: int, salvaged: Salvaged) -> list[Statement]:
    statements = [_describe(cell, *item) for item in enumerate(salvaged.body)]
    for broken in salvaged.broken:
        # If the answer needs what these lines meant to define, their error is the thing to report.
        names = {*_DEFINED.findall(broken.text), *_ASSIGNED.findall(broken.text)}
        statements.append(Statement(cell, broken.line, broken=broken, binds=names))
    statements.sort(key=lambda it: it.line)
    function, is_next = None, False
    for statement in statements:  # a line that lost its indent belongs to the function above
        if function and _is_stray(statement, is_next=is_next):
            statement.changes.add(function.name)
        is_next = isinstance(statement.node, ast.FunctionDef)
        if isinstance(statement.node, ast.FunctionDef):
            is_whole = isinstance(statement.node.body[-1], ast.Return)
            function = None if is_whole else statement.node
        elif statement.is_definition:
            function = None
    return statements


def _is_stray(statement: Statement, *, is_next: bool) -> bool:
    if statement.node:
        return any(isinstance(it, ast.Return) for it in top_level(statement.node))
    return bool(is_next and statement.broken and statement.broken.is_misindented)
