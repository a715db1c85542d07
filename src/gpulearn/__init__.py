"""Learn GPU kernel programming, with or without a GPU.

The names here are the ones that notebooks use. They load on first use, so that importing the
package costs nothing.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpulearn.course import gpt2
    from gpulearn.notebook import charts
    from gpulearn.notebook.api import check, emulate, measure, setup, timings, under_tool
    from gpulearn.notebook.memory_cap import memory_cap
    from gpulearn.notebook.ranks import on_ranks
    from gpulearn.notebook.samples import check_sample
    from gpulearn.notebook.solutions import answers
    from gpulearn.timing.traces import trace

__all__ = [
    "answers",
    "charts",
    "check",
    "check_sample",
    "emulate",
    "gpt2",
    "measure",
    "memory_cap",
    "on_ranks",
    "setup",
    "timings",
    "trace",
    "under_tool",
]
_MODULES = {"charts": "notebook.charts", "gpt2": "course.gpt2"}
_HOMES = {
    **dict.fromkeys(["check", "emulate", "measure", "setup", "timings"], "notebook.api"),
    "answers": "notebook.solutions",
    "check_sample": "notebook.samples",
    "memory_cap": "notebook.memory_cap",
    "on_ranks": "notebook.ranks",
    "under_tool": "notebook.api",
    "trace": "timing.traces",
}


def __getattr__(name: str) -> Any:
    if name in __all__:
        importlib.import_module("gpulearn.platforms").require_compilers()
    if name in _MODULES:
        return importlib.import_module(f"gpulearn.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"gpulearn.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'gpulearn' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
