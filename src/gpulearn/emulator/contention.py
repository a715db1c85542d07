"""Applies atomics in lane order, however many lanes meet at one element."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpulearn.emulator.lanes import Indices, Lanes

Combine = Callable[[Lanes, Indices], Lanes]  # from the old values, what these members store
# From one element's first value, the values that it holds before each of these members and after
# the last. None if they have to take turns after all.
Chain = Callable[[Lanes, Indices], Lanes | None]
CROWD = 16


def apply(
    data: Lanes, rows: Indices, members: Indices, seen: Lanes, combine: Combine, chain: Chain | None
) -> int:
    """Fill in `seen` with what each member finds, and return how many steps that took."""
    order = np.argsort(rows, kind="stable")
    rows, members = rows[order], members[order]
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    counts, steps = np.diff(starts, append=rows.size), 0
    crowded = np.flatnonzero(counts > CROWD)
    if chain and crowded.size < counts.max():
        for number in crowded.tolist():
            row, crowd = rows[starts[number]], members[starts[number] :][: counts[number]]
            if (values := chain(data[row : row + 1], crowd)) is not None:
                seen[crowd], data[row], counts[number] = values[:-1], values[-1], 0
            steps += 1
    for turn in range(counts.max()):
        starts, counts = starts[counts > turn], counts[counts > turn]
        where, who = rows[starts + turn], members[starts + turn]
        seen[who] = old = data[where]
        data[where] = combine(old, who)
        steps += 1
    return steps
