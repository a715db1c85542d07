"""The learner's own modules that an answer imports, each cut down to what the answer uses."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpulearn.submission.files import Cell, read_cells
from gpulearn.submission.side_effects import with_side_effects
from gpulearn.submission.slicing import LIBRARIES, Program
from gpulearn.workers.code import Chunk, Code

_WRITES_FILE = re.compile(r"\s*%%(?:write)?file +(?:\./)?([\w/]+\.py) *(?=\n)")


@dataclass(frozen=True)
class Module:
    """One of the learner's Python files. Findings call it `file`."""

    file: str
    program: Program


FindModule = Callable[[str], Module | None]  # by the name that imports it


def module_code(program: Program, positions: Sequence[int], find_module: FindModule) -> Code:
    """Return the parts of the learner's modules that the statements use."""
    needs, names = dict[str, tuple[Module, list[int]]](), dict[str, set[str]]()
    waiting = [("", program, list(positions), frozenset[str]())]
    while waiting:
        for name, used in _imports(*waiting.pop()):
            if name.partition(".")[0] in LIBRARIES or (name in names and used <= names[name]):
                continue
            if module := find_module(name):
                names[name] = names.get(name, set()) | used
                chosen = with_side_effects(module.program, names[name], set())
                # It may only pass names on.
                chosen = chosen or module.program.binders["*"] * bool(used)
                needs[name] = module, chosen
                package = name if module.file.endswith("__init__.py") else name.rpartition(".")[0]
                waiting.append((package, module.program, chosen, frozenset(names[name])))
    return tuple(
        replace(chunk, file=module.file, module=name)
        for name, (module, chosen) in sorted(needs.items())
        for chunk in module.program.code(chosen) or [Chunk("", "")]
    )


def written_files(cells: Sequence[Cell]) -> Iterator[tuple[str, Cell]]:
    """Yield the path and the content of each Python file that a `%%writefile` cell writes."""
    for name, text in cells:
        if found := _WRITES_FILE.match(text):
            yield found[1], (name, "\n" * found[0].count("\n") + text[found.end() :])


def modules_in(folder: Path, cells: Sequence[Cell]) -> FindModule:
    """Return a finder of the modules that the cells write, or else that lie in `folder`."""
    written = dict(written_files(cells))

    @functools.cache
    def find_module(name: str) -> Module | None:
        stem = name.replace(".", "/")
        for file in (f"{stem}/__init__.py", f"{stem}.py") if stem else ():
            if file in written:
                return Module(file, Program([written[file]]))
            if (path := folder.absolute() / file).is_file():
                return Module(str(path), Program(read_cells(path)))
        return None

    return find_module


def _imports(
    package: str, program: Program, positions: Sequence[int], asked: frozenset[str]
) -> Iterator[tuple[str, set[str]]]:
    """Each module that the statements import, with the names that they may take from it."""
    roots = (program.statements[it].node for it in positions)
    nodes = [node for root in roots if root for node in ast.walk(root)]
    attributes = {it.attr for it in nodes if isinstance(it, ast.Attribute)} | asked
    mentioned = {it.id for it in nodes if isinstance(it, ast.Name)} | asked
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from ((it, attributes) for it in _with_parents(alias.name))
        elif isinstance(node, ast.ImportFrom):
            above = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
            module = ".".join(filter(None, [*above, node.module]))
            names = {it.name for it in node.names}
            yield from ((it, set()) for it in _with_parents(module)[:-1])
            yield module, mentioned if "*" in names else names
            yield from ((f"{module}.{it}", attributes) for it in sorted(names))


def _with_parents(module: str) -> list[str]:
    parts = module.split(".")[:32]
    return [".".join(parts[: n + 1]) for n in range(len(parts))]
