"""Reads from CUDA C++ source what its PTX has lost: names, types, and the lines of the Python file.

None of it changes how a kernel runs. Where the text is too clever for it, messages say less.
"""

from __future__ import annotations

import difflib
import math
import re
from dataclasses import dataclass

import numpy as np

from gpulearn.emulator.launch import Array, Source
from gpulearn.frontends import sources
from gpulearn.frontends.cupy.compiler import FILE
from gpulearn.ptx.syntax import Module

_INTEGERS = {"char": 1, "short": 2, "int": 4, "": 4, "long": 8, "long long": 8, "size_t": 8}
_TYPES = {
    **{name: f"i{size}" for name, size in _INTEGERS.items()},
    **{f"{sign}int{bits}_t": f"i{bits // 8}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{"float": "f4", "double": "f8", "half": "f2", "__half": "f2"},
}
_QUALIFIERS = re.compile(r"\b(const|volatile|(un)?signed|__restrict__|__restrict|static|extern)\b")
_SHARED = r"__shared__\s+(?:__align__\(\d+\)\s+)?([\w ]+?)\s+(?:\w+[^;]*,\s*)?"
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


@dataclass(frozen=True)
class Parameter:
    name: str
    declared: str
    is_pointer: bool
    dtype: np.dtype | None  # of the value or of its elements; signed, whatever the declaration


def _dtype(words: str) -> np.dtype | None:
    name = " ".join(_QUALIFIERS.sub("", words).split()).removesuffix(" int")
    name = re.sub(r"^(float|double|half|__half|int)[234]$", r"\1", name)
    return np.dtype(_TYPES[name]) if name in _TYPES else None


def parameters(text: str, kernel: str) -> list[Parameter]:
    match = re.search(
        rf"__global__[^;{{]*?\b{re.escape(kernel)}\s*\(([^()]*)\)", _COMMENTS.sub("", text)
    )
    found = []
    for declaration in match[1].split(",") if match else ():
        if named := re.fullmatch(r"\s*(.*?)(\w+)\s*(\[\w*\])?\s*", declaration, re.DOTALL):
            words, stars = named[1], named[1].count("*") + bool(named[3])
            dtype = _dtype(words.replace("*", " ")) if stars < 2 else None
            found.append(Parameter(named[2], " ".join(declaration.split()), stars > 0, dtype))
    return found


def shared_arrays(text: str, module: Module) -> tuple[Array, ...]:
    text = _COMMENTS.sub("", text)
    variables = [*module.variables, *(it for f in module.functions.values() for it in f.variables)]
    arrays = []
    for variable in (it for it in variables if it.space == "shared"):
        # A static array inside a function is mangled as ...E<length of its name><name>.
        endings = re.finditer(r"(?=E(\d+)(\w+))", variable.name)
        names = [variable.name, *(match[2][: int(match[1])] for match in endings)]
        for name in reversed(names):
            pattern = rf"{_SHARED}{re.escape(name)}\s*((?:\[[^\]]*\])*)\s*[,;]"
            if (match := re.search(pattern, text)) and (dtype := _dtype(match[1])):
                itemsize = dtype.itemsize * int(
                    match[1][-1] if match[1][-1] in "234" and "_" not in match[1] else 1
                )
                inner = [_evaluate(it, text) for it in re.findall(r"\[([^\]]*)\]", match[2])[1:]]
                inner = inner if all(inner) else []
                shape = (variable.size // itemsize // math.prod(inner), *inner)
                arrays.append(
                    Array(name, shape if variable.size else (), itemsize, symbol=variable.name)
                )
                break
    return tuple(arrays)


def _evaluate(extent: str, text: str) -> int:
    """A sum of numbers and of names defined as numbers, or 0."""
    total = 0
    for term in map(str.strip, extent.split("+")):
        defined = re.search(
            rf"(?:#define\s+{re.escape(term)}\s+|\b{re.escape(term)}\s*=\s*)(\d+)\s*[;,\n]", text
        )
        if not (term.isdigit() or defined):
            return 0
        total += int(term if term.isdigit() or not defined else defined[1])
    return total


def locate(code: str) -> Source:
    """Find the string in the user's Python, even if it was formatted or joined from pieces."""
    frames = [frame.f_code.co_filename for frame in sources.user_frames()]
    files = dict.fromkeys([*frames, *reversed(sources.registered), *sources.notebook_cells()])
    wanted = code.split("\n")
    for file in files:
        text = sources.text_of(file)
        if code in text:
            first = text.count("\n", 0, text.index(code)) + 1
            return Source(
                FILE, sources.shown_name(file), code, tuple(range(first, first + len(wanted)))
            )
    best, best_score = Source(FILE, "CUDA source", code), 1
    for file in files:
        lines = [
            line.replace("{{", "{").replace("}}", "}").strip()
            for line in sources.text_of(file).split("\n")
        ]
        matcher = difflib.SequenceMatcher(None, [line.strip() for line in wanted], lines, False)
        blocks = [
            it
            for it in matcher.get_matching_blocks()
            if len("".join(lines[it.b : it.b + it.size])) > 8
        ]
        if (score := sum(block.size for block in blocks)) > best_score:
            numbers = []
            for index in range(len(wanted)):
                block = max((it for it in blocks if it.a <= index), default=blocks[0])
                numbers.append(max(1, block.b + index - block.a + 1))
            best, best_score = Source(FILE, sources.shown_name(file), code, tuple(numbers)), score
    return best
