"""Tells the grader when a compiler is running, so that a slow compile is not an endless loop."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

listeners: list[Callable[[bool], None]] = []  # called with True at the start, and False at the end
_is_compiling = False


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Mark a block, or as a decorator a function, as time spent in a compiler."""
    if _is_compiling or threading.current_thread() is not threading.main_thread():
        yield
        return
    _announce(True)
    try:
        yield
    finally:
        _announce(False)


def _announce(is_compiling: bool) -> None:
    global _is_compiling
    _is_compiling = is_compiling
    for listener in listeners:
        listener(is_compiling)
