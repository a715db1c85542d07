"""Makes the emulator this process's device, and sends what it does to a recording."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Protocol

from gpulearn.emulator.launch import Launch
from gpulearn.frontends import installation
from gpulearn.frontends.children import emulated_children
from gpulearn.frontends.device import current_device
from gpulearn.frontends.timeline import Recorder
from gpulearn.running.recording import Recording


class Ticker(Protocol):
    def __call__(self, launch: Launch, blocks_done: int) -> None: ...

    def clear(self, *launch: object) -> None: ...


@contextlib.contextmanager
def watch(
    recording: Recording, progress: Ticker, patience: int, *, unoptimized: bool, trace: bool
) -> Iterator[None]:
    os.environ["GPULEARN_DEVICE"] = "emulator"  # for a script that calls `gpulearn.setup()`
    os.environ.pop("NUMBA_ENABLE_CUDASIM", None)  # the simulator would leave nothing to check
    installation.install()
    if unoptimized:
        from gpulearn.frontends.cupy import compiler

        compiler.settings.unoptimized = True
    device = current_device()
    device.work_limit *= patience
    device.trace, device.progress, device.is_watched = trace, progress, True
    device.listeners += [progress.clear, recording.add_launch]
    device.watch(recording.add_finding)
    recorder = Recorder(device) if trace else None
    try:
        with emulated_children(recording.add_finding):
            yield
    finally:
        if recorder:
            recording.timeline = recorder.finish()
        recording.peak_memory_bytes = device.peak_bytes
