"""Forwards names to their importers until those have moved."""

from gpulearn.workers import WorkerFaultError
from gpulearn.workers.fork_server import IN_WORKER

__all__ = ["IN_WORKER", "WorkerFaultError"]
