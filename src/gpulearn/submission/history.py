"""Puts the cells that a notebook's kernel has run in the order that its file gives them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from gpulearn.submission.extraction import Outline, is_check, landmarks
from gpulearn.submission.files import Cell
from gpulearn.submission.slicing import Program


def ending_in_check(history: Sequence[Cell], exercise: Outline) -> list[Cell]:
    """Return the history, with a check added if its last cell calls one only indirectly."""
    if any(is_check(statement, exercise) for statement in Program(history[-1:]).statements):
        return list(history)
    return [*history, ("the check", f"gpulearn.check({exercise.id!r})")]


def in_notebook_order(
    history: Sequence[Cell], notebook: Sequence[Cell], exercise: Outline
) -> list[Cell]:
    """Return the history, with the cells that ran out of order moved.

    A cell that the notebook has below the check goes below it. One that it has above the entry's
    cell, and that binds one of the same names, goes above that cell. So running a lesson's other
    cells again does not change the answer.
    """
    ran, saved, cells = Program(history), Program(notebook), list(history)
    in_history, in_notebook = landmarks(ran, exercise, set()), landmarks(saved, exercise, set())
    if not (in_history and in_notebook):
        return cells
    defined, checked = (ran.statements[position].cell for position in in_history)
    first, last = (saved.statements[position].cell for position in in_notebook)
    if in_notebook[0] == in_notebook[1]:  # it has no check
        last = len(notebook)
    texts = [text.strip() for _, text in notebook]
    above = set(texts[:first]) - set(texts[first : last + 1])
    below = set(texts[last + 1 :]) - set(texts[: last + 1])

    binds = defaultdict[int, set[str]](set)
    for statement in ran.statements:
        binds[statement.cell] |= set() if statement.is_import else statement.binds

    def order(index: int) -> int:
        text = cells[index][1].strip()
        if index in (defined, checked):
            return 1
        if text in below:
            return 2
        return 0 if index < defined or (text in above and binds[index] & binds[defined]) else 1

    return [cells[index] for index in sorted(range(len(cells)), key=order)]
