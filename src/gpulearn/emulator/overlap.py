"""Finds the arithmetic that a thread does while one of its global loads is in flight.

A load does not stall a warp: the first instruction that needs its value does. Whatever lies between
the two overlaps with the load. This is a static analysis, in which arithmetic counts if any path
reaches it with a load still unused.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from gpulearn.emulator.cfg import BasicBlock, Operation
from gpulearn.ptx.syntax import Number

COUNTER = "overlapped_flops_f32"
_COPIES = 1  # a set has this bit for asynchronous copies, and above it one for each register
_RENAMES = ("mov", "selp")  # ptxas can load straight into their destination


def count_overlap(blocks: list[BasicBlock]) -> None:
    """Add the counter to the tallies of these blocks, which are in topological order."""
    if not any(
        "flops_f32" in operation.tally.per_lane
        for block in blocks
        for operation in block.operations
    ):
        return
    for block, in_flight in _in_flight_at_entry(blocks).items():
        for operation, after in _through(block, in_flight):
            if after and (flops := operation.tally.per_lane.get("flops_f32")):
                operation.tally.per_lane[COUNTER] = flops
                if operation.guard is None:  # a guarded one is counted apart from its block
                    block.tally.per_lane[COUNTER] += flops


def _in_flight_at_entry(blocks: list[BasicBlock]) -> dict[BasicBlock, int]:
    at_entry, stale = dict.fromkeys(blocks, 0), set(blocks)
    for block in itertools.cycle(blocks):
        if not stale:
            break
        if block not in stale:
            continue
        stale.remove(block)
        *_, at_exit = at_entry[block], *(after for _, after in _through(block, at_entry[block]))
        for successor in block.successors:
            if more := at_exit & (successor.live << 1 | _COPIES) & ~at_entry[successor]:
                at_entry[successor] |= more
                stale.add(successor)
    return at_entry


def _through(block: BasicBlock, in_flight: int) -> Iterator[tuple[Operation, int]]:
    """Yield each operation, with the loads that are in flight once it has started."""
    for operation in block.operations:
        if (instruction := operation.instruction) is None:
            continue
        is_load = instruction.opcode in ("ld", "cp") and "global" in instruction.modifiers
        if in_flight or is_load:
            needed, written = in_flight & _bits(operation.reads), _bits(operation.writes)
            in_flight &= ~(needed | written if operation.guard is None else needed)
            if is_load or (needed and instruction.opcode in _RENAMES):
                in_flight |= _COPIES if instruction.opcode == "cp" else written
            elif "wait_all" in instruction.modifiers or (
                "wait_group" in instruction.modifiers and instruction.operands == (Number(0),)
            ):
                in_flight &= ~_COPIES
        yield operation, in_flight


def _bits(registers: Iterable[int]) -> int:
    return sum(2 << number for number in set(registers))
