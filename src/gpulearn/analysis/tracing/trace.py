"""Gathers the tracing observers, and what they kept."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpulearn.analysis.tracing.coverage import Coverage, Reach
from gpulearn.analysis.tracing.paths import Path, Paths
from gpulearn.analysis.tracing.requests import Requests, Sampler
from gpulearn.analysis.tracing.touches import Touch, Touches
from gpulearn.emulator.events import Observer
from gpulearn.emulator.launch import Launch


@dataclass(frozen=True)
class Trace:
    touches: list[Touch] = field(default_factory=list)
    reaches: list[Reach] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    requests: list[Requests] = field(default_factory=list)


class Tracer:
    def __init__(self, launch: Launch) -> None:
        self._touches, self._coverage = Touches(), Coverage(launch)
        self._paths, self._sampler = Paths(), Sampler(launch.kernel)
        self.observers: list[Observer] = [self._touches, self._coverage, self._paths, self._sampler]

    def finish(self) -> Trace:
        return Trace(
            self._touches.touches,
            self._coverage.finish(),
            self._paths.finish(),
            self._sampler.finish(),
        )
