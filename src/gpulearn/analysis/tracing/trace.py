"""Gathers the tracing observers, and what they kept."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpulearn.analysis.tracing.touches import Touch, Touches
from gpulearn.emulator.events import Observer
from gpulearn.emulator.launch import Launch


@dataclass(frozen=True)
class Trace:
    touches: list[Touch] = field(default_factory=list)


class Tracer:
    def __init__(self, launch: Launch) -> None:
        self._touches = Touches()
        self.observers: list[Observer] = [self._touches]

    def finish(self) -> Trace:
        return Trace(self._touches.touches)
