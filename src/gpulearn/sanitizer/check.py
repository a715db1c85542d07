"""What all checks share: the launch that they watch, and the list that they report to."""

from __future__ import annotations

from gpulearn.emulator.events import Observer
from gpulearn.emulator.launch import Launch
from gpulearn.findings import Finding


class Check(Observer):
    def __init__(self, launch: Launch, findings: list[Finding]) -> None:
        self.launch, self.findings = launch, findings
        self.kernel, self.dialect = launch.kernel.name, launch.kernel.dialect
        self.first_thread = 0
        self._seen: set[object] = set()

    def on_batch(self, first_thread: int, lanes: int) -> None:
        self.first_thread = first_thread

    def who(self, lane: int) -> str:
        return self.launch.describe(self.first_thread + lane)

    def is_new(self, *cause: object) -> bool:
        """True once for each cause, so that a loop does not build the same finding again."""
        fresh = cause not in self._seen
        self._seen.add(cause)
        return fresh
