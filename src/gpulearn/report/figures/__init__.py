"""Pictures of a run, drawn from its traces. Each module here draws one."""

from __future__ import annotations

from gpulearn.report.figures.picture import NothingToDrawError, Picture
from gpulearn.report.figures.threads import threads_of
from gpulearn.sanitizer.inspection import LaunchReport

__all__ = ["NothingToDrawError", "Picture", "threads_picture"]


def threads_picture(report: LaunchReport) -> bytes:
    """Which thread touched which element, as a PNG."""
    return threads_of(report).png
