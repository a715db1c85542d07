"""Runs a launch again under other conditions that a GPU may choose, to see if that matters."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpulearn.analysis.footprint import Footprint
from gpulearn.analysis.idioms import waits_in_a_loop
from gpulearn.emulator.launch import Launch, Position
from gpulearn.emulator.loops import StalledError
from gpulearn.emulator.machine import execute
from gpulearn.emulator.memory import Bytes, Memory
from gpulearn.findings import Finding, KernelError

FILLERS = (0x7B, 0xFB)  # large in every type, with each sign: a maximum would pass over a NaN
MOST_WAVES = 16
STAGGERED_WORK = 1_000_000_000
MOST_STAGGERED_LANES = 1 << 16
BY_ORDER = (
    "It finished when its blocks ran side by side, and hangs when they start one after another. A "
    "GPU may do either. "
)


@dataclass(frozen=True)
class Experiments:
    """For a launch that has run to its end. Memory is always left as that `run` left it."""

    launch: Launch
    memory: Memory
    run: Footprint
    work: int
    together: int

    @contextlib.contextmanager
    def afresh(self) -> Iterator[tuple[Footprint, list[tuple[Bytes, Bytes]]]]:
        results, trial = self.run.results(), Footprint()
        self.run.undo()
        try:
            yield trial, results
        finally:
            trial.undo()
            for view, data in results:
                view[:] = data

    def padding_matters(self, *positions: Position) -> bool:
        """Whether a masked load's undefined elements, or unset registers, change the results.

        Marks follow whole registers and every branch. Triton packs narrow elements together, and
        runs library functions on masked ones too, so a mark alone would blame right kernels.
        """
        return any(self._differs(replace(self.launch, padding=(positions, it))) for it in FILLERS)

    def _differs(self, launch: Launch) -> bool:
        with self.afresh() as (trial, results):
            try:
                execute(launch, self.memory, [trial], 4 * self.work, together=self.together)
            except KernelError:
                return True
            written = {region.address for region in trial.before}
            return written != {region.address for region in self.run.before} or any(
                not np.array_equal(view, data) for view, data in results
            )

    def hang_in_another_order(self) -> Finding | None:
        """Blocks that signal to each other must finish whichever of them gets ahead."""
        launch, work = self.launch, max(self.work, 1)
        waves = min(MOST_WAVES, launch.blocks, STAGGERED_WORK // work)
        if waves < 2 or launch.blocks * launch.block_lanes > MOST_STAGGERED_LANES:
            return None
        if not waits_in_a_loop(launch.kernel):
            return None
        with self.afresh() as (trial, _):
            try:
                limit = 2 * STAGGERED_WORK
                execute(launch, self.memory, [trial], limit, together=launch.blocks, waves=waves)
            except StalledError as error:
                return replace(error.finding, hint=BY_ORDER + error.finding.hint)
            except KernelError:
                pass  # only a proof counts, and running out of work is none
        return None
