"""Loads an exercise's folder: its statement, solution and known answers."""

from __future__ import annotations

import re
import runpy
import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from gpulearn.device.detection import check_feature
from gpulearn.findings import UsageError
from gpulearn.storage import read_text
from gpulearn.submission.extraction import Outline

if TYPE_CHECKING:
    from gpulearn.grading.spec import Exercise


# Makes a solution and its stub from one marked file.
#
#     # --- solution
#     out[i] = a[i] + b[i]
#     # --- stub
#     # pass  # your code here
#     # --- end
#
# The stub's lines are comments, so the marked file runs as it is.

_MARK = re.compile(r"\s*(?:#|//) --- (solution|stub|end)\s*")
_FOLLOWS = {"solution": "end", "stub": "solution", "end": "stub"}


def render(marked: str, version: Literal["solution", "stub"]) -> str:
    lines, section = [], "end"
    for number, line in enumerate(marked.splitlines(keepends=True), 1):
        if mark := _MARK.fullmatch(line):
            if _FOLLOWS[mark[1]] != section:
                raise UsageError(f"line {number}: the marks go solution, stub, end, in that order")
            section = mark[1]
        elif section == "stub" == version:
            lines.append(re.sub(r"^(\s*)(?:#|//) ?", r"\1", line).rstrip() + "\n")
        elif section in ("end", version):
            lines.append(line)
    if section != "end":
        raise UsageError("a solution mark has no `--- end`")
    return "".join(lines)


# One exercise's folder: its prose, solution and known answers. Imports no heavy library.

PAGE = "exercise.md"
LANGUAGES = {"pytorch": "PyTorch", "numba": "Numba", "triton": "Triton", "cuda": "CUDA C++"}


@dataclass(frozen=True)
class ExerciseFolder:
    path: Path
    title: str
    lesson: int
    order: int
    language: str
    statement: str
    hints: tuple[str, ...]
    explanation: str
    needs: str | None = None  # a feature without which a card cannot run it

    @classmethod
    def read(cls, path: Path) -> ExerciseFolder:
        """`exercise.md` is TOML between `+++` lines, the statement, hints and the solution."""
        page = path / PAGE
        try:
            _, header, body = read_text(page).split("+++\n", 2)
            facts = tomllib.loads(header)
            title, lesson, language = str(facts["title"]), int(facts["lesson"]), facts["language"]
            order = int(facts.get("order", 0))
        except (ValueError, KeyError, TypeError) as error:
            needs = "a title, a lesson and a language, as TOML between two +++ lines"
            raise UsageError(f"{page} must start with {needs} ({error})") from None
        if language not in LANGUAGES:
            raise UsageError(f"{page}: the language must be one of {', '.join(LANGUAGES)}")
        try:
            check_feature(feature := facts.get("needs"))
        except UsageError as error:
            raise UsageError(f"{page}: {error}") from None
        statement, *rest = re.split(r"^## (Hint|Solution)\b.*\n", body, flags=re.MULTILINE)
        sections = [(kind, text.strip()) for kind, text in zip(rest[::2], rest[1::2], strict=True)]
        hints = tuple(text for kind, text in sections if kind == "Hint")
        explanation = "".join(text for kind, text in sections if kind == "Solution")
        prose = statement.strip(), hints, explanation
        return cls(path.resolve(), title, lesson, order, language, *prose, feature)

    @property
    def part(self) -> str:
        return self.path.parent.name

    @property
    def id(self) -> str:
        return f"{self.part}/{self.path.name}"

    def code(self, version: Literal["solution", "stub"]) -> str:
        path = self.path / "solution.py"
        marked = read_text(path)
        try:
            return render(marked, version)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None

    @property
    def harness(self) -> str | None:
        """Code that runs in the child around an entry that takes more than arrays."""
        path = self.path / "harness.py"
        return str(path) if path.exists() else None

    def answers(self, kind: Literal["wrong", "right"]) -> list[Path]:
        return sorted((self.path / kind).glob("*.py"))

    @cached_property
    def entry(self) -> str:
        """Return `spec.entry` without running the spec, if its text shows the name."""
        named = re.findall(r'^    entry="(\w+)",$', read_text(self.path / "spec.py"), re.MULTILINE)
        return named[0] if len(named) == 1 else self.spec.entry

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.entry, self.id, self.code("stub"), self.code("solution"))

    @cached_property
    def spec(self) -> Exercise:
        path = self.path / "spec.py"
        try:
            exercise: Exercise = runpy.run_path(str(path))["EXERCISE"]
        except Exception as error:
            raise UsageError(
                f"{path} must define EXERCISE ({type(error).__name__}: {error})"
            ) from None
        return exercise
