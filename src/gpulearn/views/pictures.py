"""Draws a launch from its trace: which thread touched which element."""

from __future__ import annotations

import io
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from gpulearn.analysis.report import LaunchReport
from gpulearn.findings import UsageError

MOST_COLUMNS = 40
# Blues and an orange, which stay apart for readers who do not tell red from green.
BLOCK_COLOURS = ("#9ecae9", "#d6e8f6")
IDLE, OUTSIDE, INK, FAINT = "#f2f2f2", "#f5b45e", "#1f2933", "#7b8794"
ROW_PITCH = 2.1


@dataclass
class _Row:
    """One array's reads, or its writes: the threads that reached each element."""

    name: str
    length: int
    threads: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))


def _rows(report: LaunchReport) -> tuple[list[_Row], list[_Row]]:
    launch = report.launch
    rows: dict[tuple[bool, str], _Row] = {}
    for touch in report.touches:
        row = rows.setdefault((touch.kind == "read", touch.array), _Row(touch.array, touch.length))
        for thread, element in zip(touch.threads.tolist(), touch.elements.tolist(), strict=True):
            block, lane = divmod(thread, launch.block_lanes)
            row.threads[element].add(block * launch.block_threads + lane)
    reads = [row for (is_read, _), row in rows.items() if is_read]
    return reads, [row for (is_read, _), row in rows.items() if not is_read]


def _cell(axes: Any, x: int, y: float, text: object, colour: str, **style: Any) -> None:
    axes.add_patch(
        Rectangle((x, y), 1, 1, facecolor=colour, edgecolor=FAINT, linewidth=0.8, **style)
    )
    ink = FAINT if colour == IDLE else INK
    axes.text(x + 0.5, y + 0.48, str(text), ha="center", va="center", fontsize=10, color=ink)


def _draw_array(axes: Any, row: _Row, y: float, verb: str, per_block: int, joined: bool) -> None:
    axes.text(
        min([0, *row.threads]) - 0.3,
        y + 0.5,
        f"{row.name}, {verb}",
        ha="right",
        va="center",
        color=INK,
    )
    for element in sorted({*range(row.length), *row.threads}):
        threads = row.threads.get(element, set())
        if not 0 <= element < row.length:
            _cell(axes, element, y, element, OUTSIDE, linestyle="--")
        else:
            _cell(
                axes,
                element,
                y,
                element,
                BLOCK_COLOURS[min(threads) // per_block % 2] if threads else IDLE,
            )
        for thread in threads if joined else ():
            ends = (
                [(element + 0.5, y), (thread + 0.5, 1)]
                if y > 0
                else [(thread + 0.5, 0), (element + 0.5, y + 1)]
            )
            arrow = {
                "arrowstyle": "-|>",
                "color": FAINT,
                "shrinkA": 0,
                "shrinkB": 0,
                "linewidth": 0.9,
            }
            axes.annotate("", ends[1], ends[0], arrowprops=arrow)


def threads_picture(report: LaunchReport) -> bytes:
    """A PNG: the arrays read above the threads, and the arrays written below them."""
    launch, (reads, writes) = report.launch, _rows(report)
    per_block, count = launch.block_threads, launch.blocks * launch.block_threads
    reached = [element for row in reads + writes for element in (*row.threads, row.length - 1)]
    first, last = min([0, *reached]), max([count - 1, *reached])
    if last - first >= MOST_COLUMNS:
        raise UsageError(
            f"A picture holds {MOST_COLUMNS} threads or elements. Draw a smaller launch."
        )
    top, bottom = ROW_PITCH * len(reads) + 2.0, -ROW_PITCH * len(writes) - 1.3
    left, right = first - 3.2, max(last + 1.3, first + 11)
    figure = Figure(figsize=((right - left) * 0.42, (top - bottom) * 0.42), facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()
    busy = {
        thread for row in reads + writes for threads in row.threads.values() for thread in threads
    }
    for thread in range(count):
        _cell(
            axes,
            thread,
            0,
            thread % per_block,
            BLOCK_COLOURS[thread // per_block % 2] if thread in busy else IDLE,
        )
    for block in range(launch.blocks):
        axes.add_patch(
            Rectangle((block * per_block, 0), per_block, 1, fill=False, edgecolor=INK, linewidth=2)
        )
        name = f"block {block}" if per_block > 1 else str(block)
        axes.text((block + 0.5) * per_block, top - 0.5, name, ha="center", va="center", color=INK)
        for edge in (block, block + 1):
            axes.plot(
                [edge * per_block] * 2,
                [1, top - 0.2],
                color=FAINT,
                linewidth=0.6,
                linestyle=":",
                zorder=0,
            )
    axes.text(first - 0.3, 0.5, "threadIdx.x", ha="right", va="center", color=INK)
    for level, row in enumerate(reversed(reads), 1):
        _draw_array(axes, row, ROW_PITCH * level, "read", per_block, level == 1)
    for level, row in enumerate(writes, 1):
        _draw_array(axes, row, -ROW_PITCH * level, "written", per_block, level == 1)
    key = "Blue: at work, or touched.  Grey: idle, or untouched."
    if any(not 0 <= element < row.length for row in reads + writes for element in row.threads):
        key += "  Orange, dashed: outside the array."
    axes.text(left + 0.3, bottom + 0.5, key, fontsize=8, color=FAINT, va="center")
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110, metadata={"Software": None})
    return image.getvalue()
