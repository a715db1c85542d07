"""Forwards names to their importers until those have moved."""

from gpulearn.grading.machine import check_memory as check
from gpulearn.grading.machine import oom_kills as kills

__all__ = ["check", "kills"]
