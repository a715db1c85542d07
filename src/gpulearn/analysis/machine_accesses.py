"""Turns the PTX's accesses to shared memory into those that the machine code makes."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction

import numpy as np

from gpulearn.emulator.events import Access, Site, Transfer
from gpulearn.emulator.launch import Kernel
from gpulearn.emulator.lazy import lazy
from gpulearn.emulator.program import decode
from gpulearn.ptx.vectorization import Widths, machine_widths

ALWAYS = Fraction(1)


class MachineAccesses:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._transfers: dict[Transfer, list[tuple[Transfer, Fraction]]] = {}

    @lazy
    def _widths(self) -> dict[Site, Widths]:
        return _by_site(self._kernel)

    def of(self, access: Access) -> list[tuple[Access, Fraction]]:
        """Return what stands for an access, each with the share of its executions that make it.

        The list is empty for an access that ptxas merged into another.
        """
        transfer = access.transfer
        if access.region.space != "shared":
            return [(access, ALWAYS)]
        if (made := self._transfers.get(transfer)) is None:
            widths = self._widths.get(transfer.site, {transfer.width: ALWAYS})
            made = [(_resized(transfer, width), share) for width, share in widths.items()]
            self._transfers[transfer] = made
        return [
            (access if wide is transfer else _widened(access, wide), share) for wide, share in made
        ]


def _resized(transfer: Transfer, width: int) -> Transfer:
    if width == transfer.width:
        return transfer
    return replace(transfer, dtype=np.dtype(np.uint8), count=width)


def _widened(access: Access, wide: Transfer) -> Access:
    """ptxas merges only where all lanes are aligned alike, so the first lane stands for them."""
    shift = access.shift - (int(access.origins[0]) + access.shift) % wide.width
    return Access(wide, access.region, access.group, access.origins, shift, access.memo)


def _by_site(kernel: Kernel) -> dict[Site, Widths]:
    """Triton's compiler vectorizes its own accesses, and a debug build is not optimized."""
    if not kernel.is_users("shared") or kernel.is_for_debugger:
        return {}
    widths, program = machine_widths(kernel.ptx, kernel.entry), decode(kernel)
    bodies = [program.blocks, *(subroutine.blocks for subroutine in program.subroutines.values())]
    return {
        operation.site: widths[operation.instruction.start]
        for blocks in bodies
        for block in blocks
        for operation in block.operations
        if operation.instruction and operation.instruction.start in widths
    }
