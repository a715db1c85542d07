"""The old home of `select`, until the handout imports it from `submission`."""

from gpulearn.submission.slicing import select

__all__ = ["select"]
