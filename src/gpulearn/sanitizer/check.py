"""Defines the base class of the checks."""

from __future__ import annotations

from gpulearn.emulator.events import Observer
from gpulearn.emulator.launch import Launch
from gpulearn.findings import Finding


class Check(Observer):
    """An observer of one launch that appends to a list of findings."""

    def __init__(self, launch: Launch, findings: list[Finding]) -> None:
        self.launch, self.findings = launch, findings
        self.kernel, self.dialect = launch.kernel.name, launch.kernel.dialect
        self.first_thread = 0
        self._seen: set[object] = set()

    def on_batch(self, first_thread: int, lanes: int) -> None:
        self.first_thread = first_thread

    def who(self, lane: int) -> str:
        """Name a lane of the current batch by its block and thread."""
        return self.launch.describe(self.first_thread + lane)

    def is_new(self, *cause: object) -> bool:
        """Return True once for each cause, so that a loop does not repeat a finding."""
        fresh = cause not in self._seen
        self._seen.add(cause)
        return fresh
