"""Picks out of a notebook's cells the statements that one name depends on.

An answer is graded without the plots, scratch work and other exercises around it.
"""

from __future__ import annotations

import ast
import re
import symtable
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpulearn.workers.code import Chunk, Code

Cell = tuple[str, str]  # its name and its text

_MAGIC = re.compile(r"(\s*)(?:[%!?]|[\w, ]+=\s*[%!]|.*\?\s*$)")
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%prun")
_RUNS_AT_ONCE = ("listcomp", "setcomp", "dictcomp", "genexpr")


@dataclass
class _Statement:
    cell: int
    index: int | None  # None stands for a whole cell that does not parse
    binds: set[str]
    uses: set[str] = field(default_factory=set)
    uses_when_called: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)
    calls_methods_of: set[str] = field(default_factory=set)
    is_import: bool = False


def _without_magics(text: str) -> str:
    """Blank IPython's own syntax, line for line. Only where Python objects, so strings are safe."""
    lines = text.split("\n")
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    if lines[first].startswith("%%"):
        if not lines[first].startswith(_PYTHON_CELL_MAGICS):
            return ""
        lines[first] = ""
    while True:
        try:
            ast.parse("\n".join(lines))
        except SyntaxError as error:
            number = min(error.lineno or 1, len(lines)) - 1
            if magic := _MAGIC.match(lines[number]):
                lines[number] = magic[1] + "pass"
                continue
        return "\n".join(lines)


def _root(node: ast.expr) -> set[str]:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return {node.id} if isinstance(node, ast.Name) else set()


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _top_level(child)


def _describe(cell: int, index: int, node: ast.stmt) -> _Statement:
    table = symtable.symtable(ast.unparse(node), "cell", "exec")
    binds = {it.get_name() for it in table.get_symbols() if it.is_assigned() or it.is_imported()}
    statement = _Statement(cell, index, binds)
    statement.uses = {it.get_name() for it in table.get_symbols() if it.is_referenced()}
    statement.is_import = isinstance(node, ast.Import | ast.ImportFrom)
    scopes = [(scope, True) for scope in table.get_children()]
    while scopes:
        scope, at_once = scopes.pop()
        at_once &= scope.get_type() == "class" or scope.get_name() in _RUNS_AT_ONCE
        names = statement.uses if at_once else statement.uses_when_called
        names.update(it.get_name() for it in scope.get_symbols() if it.is_global())
        scopes += [(inner, at_once) for inner in scope.get_children()]
    for item in _top_level(node):
        if isinstance(item, ast.AugAssign):
            statement.uses |= _root(item.target)
        elif isinstance(item, ast.Attribute | ast.Subscript) and isinstance(item.ctx, ast.Store):
            statement.changes |= _root(item)
        elif isinstance(item, ast.alias) and item.name == "*":
            statement.binds.add("*")
        elif isinstance(item, ast.Expr) and isinstance(item.value, ast.Call):
            called = item.value.func
            if isinstance(called, ast.Attribute):
                statement.calls_methods_of |= _root(called)
    return statement


def _statements(texts: Sequence[str]) -> list[_Statement]:
    statements = []
    for cell, text in enumerate(texts):
        try:
            statements += [_describe(cell, *item) for item in enumerate(ast.parse(text).body)]
        except SyntaxError:
            # If the answer needs what this cell meant to define, its error is the thing to report.
            defined = re.findall(r"^(?:(?:def|class)\s+(\w+)|(\w+)\s*=)", text, re.MULTILINE)
            statements.append(_Statement(cell, None, {"".join(groups) for groups in defined}))
    return statements


def select(cells: Sequence[Cell], name: str) -> Code:
    """The code that defines `name` as the cells, run in order, leave it. Empty if none does."""
    texts = [_without_magics(text) for _, text in cells]
    statements = _statements(texts)
    end = len(statements)
    chosen: set[int] = set()
    asked: set[tuple[str, int]] = set()
    wanted = [(name, end)]  # a name, as it stands before the statement at that position
    while wanted:
        if (request := wanted.pop()) in asked:
            continue
        asked.add(request)
        for position in _providers(statements, *request):
            chosen.add(position)
            statement = statements[position]
            wanted += [(used, position) for used in statement.uses]
            wanted += [
                (used, at) for used in statement.uses_when_called for at in (request[1], end)
            ]
    if chosen:
        chosen |= {position for position, it in enumerate(statements) if "*" in it.binds}
    chunks = []
    for cell in sorted({statements[position].cell for position in chosen}):
        indices = [statements[it].index for it in sorted(chosen) if statements[it].cell == cell]
        kept = [index for index in indices if index is not None]
        chunks.append(Chunk(cells[cell][0], texts[cell], kept or None))
    return tuple(chunks)


def _providers(statements: list[_Statement], name: str, before: int) -> list[int]:
    """The last statement to bind a name, and those that change its value afterwards."""
    binders = [position for position in range(before) if name in statements[position].binds]
    if not binders:
        return []
    last, later = binders[-1], range(binders[-1] + 1, before)
    if statements[last].is_import:  # `import a.b` and `import a.c` both bind `a`
        imports = [position for position in binders if statements[position].is_import]
        return imports + [position for position in later if name in statements[position].changes]
    touching = (
        it for it in later if name in statements[it].changes | statements[it].calls_methods_of
    )
    return [last, *touching]
