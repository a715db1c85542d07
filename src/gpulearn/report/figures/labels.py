"""The pictures' words for threads, lines and sizes."""

from __future__ import annotations

from collections.abc import Sequence

from gpulearn.emulator.launch import WARP, Dim3, Launch
from gpulearn.findings import Location
from gpulearn.text import format_list


def spans(numbers: Sequence[int]) -> str:
    """Such as `0 to 31 and 40`."""
    known = set(numbers)
    firsts, lasts = (sorted(n for n in known if n + step not in known) for step in (-1, 1))
    pairs = zip(firsts, lasts, strict=True)
    return format_list((a if a == b else f"{a} to {b}" for a, b in pairs), 8)


def team(launch: Launch) -> str:
    return launch.kernel.block_word


def axes_of(extent: Dim3) -> int:
    return 3 if extent[2] > 1 else 2 if extent[1] > 1 else 1


def coordinates(index: int, extent: Dim3) -> tuple[int, ...]:
    x, y, z = index % extent[0], index // extent[0] % extent[1], index // (extent[0] * extent[1])
    return (x, y, z)[: axes_of(extent)]


def block_name(launch: Launch, block: int) -> str:
    place = coordinates(block, launch.grid)
    return f"{team(launch)} {place if len(place) > 1 else block}"


def warp_name(launch: Launch, warp: int) -> str:
    block, within = divmod(warp, launch.block_lanes // WARP)
    return f"warp {within} of {block_name(launch, block)}"


def line_name(place: Location | None) -> str:
    return f"line {place.line}" if place else "an unknown line"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
