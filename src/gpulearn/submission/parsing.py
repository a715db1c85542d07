"""Parses a cell that may hold IPython's syntax or syntax errors, and keeps the valid Python.

What is removed leaves blank lines, so that line numbers stay correct.
"""

from __future__ import annotations

import ast
import bisect
import itertools
import re
import textwrap
from dataclasses import dataclass

from gpulearn.findings import UsageError

UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)

_COST_OF_A_PARSE = 200  # in characters
_MAGIC = re.compile(r"(\s*)(?:[%!?]|[\w, ]+=\s*[%!]|.*\?\s*$)")
_PYTHON_CELL_MAGIC = re.compile(r"%%(time|capture|prun)\b")
_STRING = re.compile(
    r"#[^\n]*|'''(?:[^\\]|\\.)*?(?:'''|\Z)|\"\"\"(?:[^\\]|\\.)*?(?:\"\"\"|\Z)"
    r"|'(?:[^'\\\n]|\\.)*+'?|\"(?:[^\"\\\n]|\\.)*+\"?",
    re.DOTALL,
)
_START = re.compile(r"(?!(?:else|elif|except|finally)\b)[^\s#)\]}]")
_SURE_START = re.compile(r"(?:async +def|def|class|import) +\w|from +[\w.]+ +import\b|@\w|\w+ = ")
_COLAB_CELL = re.compile(
    r"^(# Commented out IPython magic.*\n)# %%(?:time|capture|prun)\b.*\n((?:#(?: .*)?(?:\n|\Z))+)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Broken:
    """Lines that do not parse. `line` counts from 0."""

    line: int
    text: str
    is_misindented: bool


@dataclass(frozen=True)
class ParsedCell:
    """The valid Python of a cell, its statements, and the parts that did not parse."""

    text: str
    body: list[ast.stmt]
    broken: list[Broken]


def parse_tolerantly(text: str) -> ParsedCell:
    """Parse a cell, recovering after each syntax error."""
    text = _COLAB_CELL.sub(lambda match: f"{match[1]}\n{re.sub(r'(?m)^# ?', '', match[2])}", text)
    lines = text.split("\n")
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    if lines[first].startswith("%%"):
        if not _PYTHON_CELL_MAGIC.match(lines[first]):
            return ParsedCell("", [], [])
        lines[first] = ""
    text = "\n".join(lines)
    for version in dict.fromkeys([text, textwrap.dedent(text)]):  # IPython allows an indented cell
        try:
            return ParsedCell(version, ast.parse(version).body, [])
        except UNPARSABLE:
            continue
    return _Splitter(version).salvaged()


class _Splitter:
    """Parses one top-level statement at a time, with effort in proportion to the text's length."""

    def __init__(self, text: str) -> None:
        self._text, self._lines = text, text.split("\n")
        self._offsets = [0, *itertools.accumulate(len(line) + 1 for line in self._lines)]
        self._allowance = 4 * len(text) + 2_000_000
        self._starts, self._sure_starts, is_decorated = [], [], False
        for number, line in enumerate(self._lines):
            if _START.match(line):
                if not is_decorated:
                    self._starts.append(number)
                    if _SURE_START.match(line):
                        self._sure_starts.append(number)
                is_decorated = line.startswith("@")

    def salvaged(self) -> ParsedCell:
        kept, broken, start = list[str](), [], 0
        while start < len(self._lines):
            end, error = self._statement(start)
            kept += [""] * (end - start) if error else self._lines[start:end]
            if error:
                is_misindented = "unexpected indent" in str(error) and self._lines[start] != "pass"
                broken.append(Broken(start, "\n".join(self._lines[start:end]), is_misindented))
            start = end
        text = "\n".join(kept)
        try:
            return ParsedCell(text, ast.parse(text).body, broken)
        except UNPARSABLE:
            return ParsedCell("", [], [Broken(0, self._text, False)])

    def _after(self, starts: list[int], line: int) -> int:
        index = bisect.bisect_right(starts, line)
        return starts[index] if index < len(starts) else len(self._lines)

    def _statement(self, start: int) -> tuple[int, BaseException | None]:
        """Return where it ends, and its error. A string or bracket may hold unindented lines."""
        sure_end = self._after(self._sure_starts, start)
        end = first_end = self._outside_strings(start, self._after(self._starts, start))
        error = self._error(start, end)
        while "was never closed" in str(error) and end < len(self._lines):
            if re.match("def |class |@", self._lines[end]):
                break
            end = self._outside_strings(start, self._after(self._starts, end))
            error = self._error(start, end)
        if not error:
            return end, None
        return (sure_end if end > first_end else min(end, sure_end)), error

    def _outside_strings(self, start: int, end: int) -> int:
        """Return the first start of a statement, from `end` on, that no string covers."""
        position = self._offsets[start]
        while end < len(self._lines):
            if not (found := _STRING.search(self._text, position, self._offsets[end])):
                break
            whole = _STRING.match(self._text, found.start()) or found
            self._spend(len(whole[0]))
            if (position := whole.end()) > self._offsets[end]:
                end = self._after(self._starts, bisect.bisect_left(self._offsets, position) - 1)
        return end

    def _error(self, start: int, end: int) -> BaseException | None:
        """Return the lines' syntax error. A magic is blanked only where Python rejects it."""
        while True:
            self._spend(_COST_OF_A_PARSE + self._offsets[end] - self._offsets[start])
            try:
                ast.parse("\n".join(self._lines[start:end]))
                return None
            except UNPARSABLE as error:
                number = min(start + (getattr(error, "lineno", 1) or 1), end) - 1
                if not (magic := _MAGIC.match(self._lines[number][:300])):
                    return error
                self._lines[number] = magic[1] + "pass"

    def _spend(self, characters: int) -> None:
        self._allowance -= characters
        if self._allowance < 0:
            raise UsageError("too much of its code is not Python")
