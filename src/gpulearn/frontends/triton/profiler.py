"""Refuses Proton, Triton's profiler, which reads a real GPU's counters."""

from __future__ import annotations

from typing import Any, NoReturn

from triton import profiler

from gpulearn.diagnostics.exceptions import unsupported


def _refuse(*arguments: Any, **options: Any) -> NoReturn:
    raise unsupported("Proton, Triton's profiler. `gpulearn run --profile` counts each line's work")


def install() -> None:
    """Make Proton raise `unsupported`."""
    profiler.start = profiler.profile = _refuse
