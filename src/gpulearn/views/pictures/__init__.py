"""Pictures of a run, drawn from its traces. Each module here draws one."""

from __future__ import annotations

from gpulearn.analysis.report import LaunchReport
from gpulearn.views.pictures.picture import NothingToDrawError, Picture
from gpulearn.views.pictures.threads import threads_of

__all__ = ["NothingToDrawError", "Picture", "threads_picture"]


def threads_picture(report: LaunchReport) -> bytes:
    """Which thread touched which element, as a PNG."""
    return threads_of(report).png
