"""A learner's code as data: the text of each file or cell, and which of its statements to run."""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from gpulearn import user_code
from gpulearn.storage import write_atomically
from gpulearn.workers.modules import OwnModules


@dataclass(frozen=True)
class Chunk:
    """The whole text is kept, so that line numbers stay true. `statements` is None for all.

    With a `module`, it is a file of the learner's own, and runs only when that name is imported.
    With `is_data`, it is not Python: `file` is its path in the folder where the code runs.
    """

    file: str
    text: str
    statements: Sequence[int] | None = None
    module: str = ""
    is_data: bool = False

    def tree(self) -> ast.Module:
        tree = ast.parse("" if self.is_data else self.text, self.file)
        if self.statements is not None:
            tree.body = [tree.body[index] for index in self.statements]
        return tree


Code = tuple[Chunk, ...]


def run(chunks: Sequence[dict[str, Any]], name: str, *, is_answer: bool = True) -> dict[str, Any]:
    """Run chunks, as they came over the wire, in a new module.

    Only a child may call this with code that has not passed. Findings blame only an answer.
    """
    module = sys.modules[name] = ModuleType(name)
    code = [Chunk(**fields) for fields in chunks]
    has_data = any(chunk.is_data for chunk in code)
    for chunk in code:
        if chunk.is_data:
            write_atomically(Path(chunk.file), chunk.text)
            user_code.register(chunk.file, chunk.text, is_answer=is_answer)
    code = [chunk for chunk in code if not chunk.is_data]
    if has_data:  # so that `Path(__file__).with_name("add.cu")` finds it
        module.__file__ = str(Path(f"{name}.py").absolute())

    def fill(own: ModuleType) -> None:
        parts = [chunk for chunk in code if chunk.module == own.__name__]
        if has_data and parts:
            own.__file__ = str(Path(parts[0].file).absolute())
        _run(parts, own, is_answer=is_answer)

    if names := {it.module for it in code if it.module}:
        sys.meta_path.insert(0, OwnModules(names, fill))  # as the files beside a script come first
    _run([it for it in code if not it.module], module, is_answer=is_answer)
    return vars(module)


def _run(chunks: Sequence[Chunk], module: ModuleType, *, is_answer: bool) -> None:
    for chunk in chunks:
        user_code.register(chunk.file, chunk.text, is_answer=is_answer)
        if Path(chunk.file).is_absolute():
            module.__file__ = chunk.file
            sys.path.append(str(Path(chunk.file).parent))  # last, so that it hides no library
        exec(compile(chunk.tree(), chunk.file, "exec", dont_inherit=True), vars(module))
