"""Digests that are equal for answers that differ only in names, comments and layout."""

from __future__ import annotations

import functools
import hashlib
import warnings
from collections import Counter

from gpulearn.classroom.shapes import shape
from gpulearn.grading.answers import own_code, read_answer
from gpulearn.grading.folder import ExerciseFolder
from gpulearn.submission.slicing import select
from gpulearn.workers.code import Code

# With fewer new tokens than this, two honest answers may well be the same.
FEWEST_NEW_TOKENS = 175
MAX_CHARACTERS = 200_000


def _tokens(code: Code, folder: ExerciseFolder) -> list[str]:
    """None at all for code that cannot be read. It is only parsed, and never run."""
    entry = folder.spec.entry
    if sum(len(chunk.text) for chunk in code) > MAX_CHARACTERS:
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            if all(chunk.statements is None for chunk in code):
                code = select([(chunk.file, chunk.text) for chunk in code], entry)
            return shape([node for chunk in code for node in chunk.tree().body], entry)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _triples(tokens: list[str]) -> Counter[tuple[str, ...]]:
    plain = ["$" if token.startswith("$") else token for token in tokens]
    return Counter(zip(plain, plain[1:], plain[2:], strict=False))


@functools.cache
def _handed_out(folder: ExerciseFolder) -> Counter[tuple[str, ...]]:
    return _triples(_tokens(own_code(folder, "stub"), folder))


def _new_among(tokens: list[str], folder: ExerciseFolder) -> int:
    return (_triples(tokens) - _handed_out(folder)).total()


@functools.cache
def length(folder: ExerciseFolder) -> int:
    """How many tokens the reference solution has that the starting code does not."""
    return _new_among(_tokens(own_code(folder, "solution"), folder), folder)


def fingerprint(code: Code, folder: ExerciseFolder) -> str:
    """Empty if a match would mean nothing: the exercise, or this answer, adds too little."""
    if length(folder) < FEWEST_NEW_TOKENS:
        return ""
    if _new_among(tokens := _tokens(code, folder), folder) < FEWEST_NEW_TOKENS:
        return ""
    return hashlib.sha256(ascii(tokens).encode()).hexdigest()


def published(folder: ExerciseFolder) -> set[str]:
    others = (read_answer(path, folder.spec.entry) for path in folder.answers("right"))
    return {fingerprint(code, folder) for code in (own_code(folder, "solution"), *others)} - {""}
