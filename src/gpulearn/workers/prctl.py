"""Forwards names to their importers until those have moved."""

from gpulearn.workers.linux import PR_SET_PDEATHSIG as SET_PDEATHSIG
from gpulearn.workers.linux import prctl as ask

__all__ = ["SET_PDEATHSIG", "ask"]
