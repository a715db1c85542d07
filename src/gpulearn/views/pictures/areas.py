"""Joins a table's equal cells into rectangles, so that each is drawn and named once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence


def rectangles(keys: Sequence[Sequence[object]]) -> list[tuple[int, int, int, int]]:
    """The top, left, bottom and right of areas of equal keys."""
    areas: list[list[int]] = []
    above: dict[object, list[int]] = {}
    for top, row in enumerate(keys):
        left, here = 0, dict[object, list[int]]()
        for key, run in itertools.groupby(row):
            right = left + len(list(run))
            area = above.get((left, right, key))
            if area is None:
                areas.append(area := [top, left, top, right])
            area[2], here[left, right, key], left = top + 1, area, right
        above = here
    return [(top, left, bottom, right) for top, left, bottom, right in areas]
