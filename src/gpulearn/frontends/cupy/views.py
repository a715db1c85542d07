"""Tells when a kernel was given a transposed or strided view, and knows nothing of its strides.

Such a view is often right, so this speaks only when no number or name could carry the layout.
"""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import dataclass

from gpulearn.frontends import sources
from gpulearn.frontends.pointers import View

_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAYOUT_PARAMETER = re.compile(r"stride|pitch|step|trans|layout|order|^(ld|inc)", re.IGNORECASE)
_COLUMNS_FIRST = re.compile(r"col(umn)?s?[-_ ]?major|fortran|order\s*=\s*['\"]F", re.IGNORECASE)
_INDEX_ARITHMETIC = re.compile(
    r"\[(?:[^][]|\[[^]]*\])*\]|(?:#define|-D|\b(?:int|long|unsigned|size_t|auto)\b)[^;{\n]*"
)


@dataclass(frozen=True)
class Told:
    """All that a kernel knows besides its pointers."""

    code: str
    names: list[str]
    integers: list[int]


def misread(view: View, others: list[View], told: Told) -> str:
    """What the view is, if the kernel will take it for something else."""
    steps = [
        (step // view.itemsize, extent)
        for step, extent in zip(view.strides, view.shape, strict=False)
        if extent > 1 and step  # a broadcast has its bounds checked like any short array
    ]
    if not steps or any(map(_LAYOUT_PARAMETER.search, told.names)):
        return ""
    expected, needed = 1, []
    for step, extent in sorted(steps, key=lambda it: abs(it[0])):
        if step != expected:
            needed.append(step)
        expected = step * extent
    if needed:
        known = _known_numbers(told)
        is_told = all({step, step * view.itemsize} & known for step in needed)
        return "" if is_told else "a strided view"
    if steps == sorted(steps, reverse=True) or 1 in told.integers or _wants_columns(told.code):
        return ""
    return "a transposed view" if any(_pairs_badly(view, it) for it in others) else ""


def _known_numbers(told: Told) -> set[int]:
    """With the sums and products of any two, since a pitch is often width * 3 or width + 2."""
    arithmetic = " ".join(_INDEX_ARITHMETIC.findall(_COMMENTS.sub("", told.code)))
    numbers = {int(it) for it in re.findall(r"(?<![\w.])(\d+)[uUlL]*(?![\w.])", arithmetic)}
    numbers |= {1 << int(it) for it in re.findall(r"<<\s*(\d\d?)\b", arithmetic)}
    numbers |= {-it for it in (1, *numbers) if re.search(r"[\[(*=]\s*-", arithmetic)}
    pairs = list(itertools.combinations([*numbers, *told.integers], 2))
    return {*numbers, *told.integers, *map(sum, pairs), *map(math.prod, pairs)}


def _wants_columns(code: str) -> bool:
    scripts = {sources.text_of(frame.f_code.co_filename) for frame in sources.user_frames()}
    asked = re.compile(r"asfortranarray\(|order\s*=\s*['\"]F")
    return bool(_COLUMNS_FIRST.search(code) or any(map(asked.search, scripts)))


def _pairs_badly(view: View, other: View) -> bool:
    """A sum, or work on each element of arrays that lie alike, is right in any order."""
    if other.strides:
        return False
    extents = {it for it in other.shape if it > 1}
    return bool(extents & {*view.shape, math.prod(view.shape)})
