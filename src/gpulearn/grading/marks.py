"""Makes a solution and its stub from one marked file.

    # --- solution
    out[i] = a[i] + b[i]
    # --- stub
    # pass  # your code here
    # --- end

The stub's lines are comments, so the marked file runs as it is.
"""

from __future__ import annotations

import re
from typing import Literal

from gpulearn.findings import UsageError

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
