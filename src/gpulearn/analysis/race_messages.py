"""Puts a race into words: who, where, and what would put the two in order."""

from __future__ import annotations

import re
from dataclasses import dataclass

from gpulearn.emulator.events import VERBS, Site, Transfer
from gpulearn.emulator.launch import WARP, Launch
from gpulearn.emulator.regions import Region
from gpulearn.findings import Finding

_BACK = re.compile(r"[\[,]\s*\w*\s*-\s*\w+\s*[\],]")  # an index such as i - 1, which can reach -1
_FENCES = {"cuda": "__threadfence{}()", "numba": "cuda.threadfence{}()"}


@dataclass(frozen=True)
class Party:
    transfer: Transfer
    thread: int
    time: int = 0  # which only orders the events of a launch


@dataclass(frozen=True)
class Passage:
    """One block went through a barrier."""

    site: Site
    block: int
    time: int


@dataclass(frozen=True)
class Race:
    """The two accesses behind a finding, with the barriers of their blocks that lie nearest."""

    finding: Finding
    element: str
    space: str
    first: Party
    second: Party
    barriers: tuple[Passage, ...] = ()


def describe_race(
    launch: Launch, region: Region, cell: int, first: Party, second: Party, same_value: bool
) -> Finding:
    message = f"in {launch.kernel.name}, two threads meet at {region.element_in_cell(cell)}"
    message += " in shared memory" if region.space == "shared" and region.arrays else ""
    if first.thread == second.thread:
        deed = f"{VERBS[second.transfer.kind]} {region.element_in_cell(cell)}"
        message = f"{launch.kernel.name} {deed} while it is being copied"
    places = tuple(
        place
        for party in (first, second)
        for place in party.transfer.site.at(
            f"{launch.describe(party.thread)} {VERBS[party.transfer.kind]}"
        )
    )
    if same_value:
        hint = (
            "They store the same value, so their order does not matter, but two blocks are doing "
            "the same work. Does the index depend on the block?"
        )
        return Finding("race", message, places, hint, "advice")
    hint = _remedy(launch, first, second)
    blocks = {party.thread // launch.block_lanes for party in (first, second)}
    if region.space == "global" and launch.blocks > len(blocks) == 1 and "No barrier" in hint:
        hint += " If other blocks use these elements too, write to a second array instead."
    is_last = region.space == "global" and (cell + 1) * region.grain >= region.size
    may_wrap = launch.kernel.language == "numba" and any(_BACK.search(it.text) for it in places)
    if may_wrap and is_last and region.size > first.transfer.width:
        hint += (
            " This is the array's last element: in Numba, as in Python, an index of -1 goes there."
        )
    return Finding("race", message, places, hint)


def fence_words(launch: Launch, *, releases: bool, in_block: bool = False) -> str:
    """Name a fence as the kernel's language spells it."""
    if template := _FENCES.get(launch.kernel.language):
        return template.format("_block" if in_block else "")
    return f'an atomic with sem="{"release" if releases else "acquire"}" and scope="gpu"'


def missing_acquire(launch: Launch) -> str:
    return (
        "The reader has seen the writer's flag, but no acquire fence of device scope follows. Its "
        "SM's L1 cache may still hold an old value. Put "
        f"{fence_words(launch, releases=False)} between the wait and the read."
    )


def _remedy(launch: Launch, first: Party, second: Party) -> str:
    kinds = (first.transfer.kind, second.transfer.kind)
    if first.transfer.asynchronous and kinds[1] == "read":
        return (
            "The copy may not have arrived. Its thread must wait for it, and then a barrier must "
            "follow."
        )
    if first.transfer.asynchronous:
        return (
            "The asynchronous copy may arrive after this write, and overwrite it. Wait for the "
            "copy first, or skip the copy where the element is written in another way."
        )
    if all(party.transfer.coherent for party in (first, second)):
        return (
            "An operation of block scope is atomic only among the threads of one block. Use device "
            "scope for an element that several blocks use."
        )
    if sorted(kinds) == ["atomic", "read"]:
        return (
            "The read may come before or after that atomic. To get a slot, use the value "
            "that the atomic returns. A total is ready only after a barrier, or the launch."
        )
    if first.thread // launch.block_lanes != second.thread // launch.block_lanes:
        return (
            "They are in different blocks, which run in any order and share no barrier. Give "
            "each element to one thread, combine values with an atomic, or use a second launch."
        )
    if "read" not in kinds and "atomic" not in kinds:
        return (
            "Which value is left depends on which thread comes last. Give each element to one "
            "thread, or combine the values with an atomic."
        )
    hint = "No barrier lies between them, so "
    if kinds[0] == "read":
        hint += "a fast thread can overwrite the element before a slow one has read it."
    else:
        hint += "a fast thread can get there before a slow one has written the element."
    if first.thread // WARP == second.thread // WARP:
        hint += " Even the threads of one warp need not move in step."
    return hint
