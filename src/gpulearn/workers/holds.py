"""The grader's hold on a child's process, apart from the messages that they exchange."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Protocol

import psutil

from gpulearn.findings import Finding
from gpulearn.workers.clock import Stopwatch, Usage, is_busy
from gpulearn.workers.forks import warm_parent

MAX_STACK_BYTES = 64 << 10


class Hold(Protocol):
    breach: Finding | None  # the limit for which the child was ended, if there was one

    def usage(self) -> Usage | None:
        """None once the child has died."""

    def ask_for_stack(self) -> None: ...

    def stack(self) -> str:
        """What faulthandler has written so far."""

    def end(self, *, gently: bool) -> int | None:
        """End the child and all that it started. Gives its status, negative for a signal."""

    def close(self) -> None: ...


def read_stack(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open(errors="replace") as file:
        return file.read(MAX_STACK_BYTES)


class PlainHold:
    """A child with all the rights of the user."""

    breach: Finding | None = None

    def __init__(self, language: str, channel: int, output: int, emulated: bool) -> None:
        self._parent, self._emulated, self._watch = warm_parent(emulated), emulated, Stopwatch()
        with contextlib.ExitStack() as stack:
            folder = tempfile.TemporaryDirectory(prefix="gpulearn-", ignore_cleanup_errors=True)
            self._folder = stack.enter_context(folder)
            self._stack = stack.enter_context(tempfile.TemporaryFile()).fileno()
            pid = self._parent.fork(language, self._folder, (channel, output, self._stack))
            self._process, self._running = psutil.Process(pid), True
            self._cleanup = stack.pop_all()

    def usage(self) -> Usage | None:
        try:
            if self._process.status() == psutil.STATUS_ZOMBIE:
                return None
            if not self._emulated:  # on a card, PyTorch may compile in a process for each core
                return Usage(sum(self._process.cpu_times()[:2]), is_busy(self._process.pid))
            family = [self._process, *self._process.children(recursive=True)]
        except psutil.Error:
            return None
        return self._watch.read(it.pid for it in family)

    def ask_for_stack(self) -> None:
        self._parent.ask_for_stack()

    def stack(self) -> str:
        return os.pread(self._stack, MAX_STACK_BYTES, 0).decode(errors="replace")

    def end(self, *, gently: bool) -> int | None:
        running, self._running = self._running, False
        return self._parent.end_child(gently=gently) if running else None

    def close(self) -> None:
        self.end(gently=False)
        self._cleanup.close()
