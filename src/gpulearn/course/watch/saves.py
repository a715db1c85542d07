"""Turns what editors do to a workspace's files into one event for each change of code."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import watchfiles

from gpulearn.findings import UsageError
from gpulearn.submission.files import Cell, read_cells

QUIET_MS = 25  # an editor's save is several writes and renames, and is over after this silence
RESCAN_MS = 500  # some mounts, as from Windows into a container, send no events


@dataclass(frozen=True)
class Save:
    """The code as it was before and is now. `problem` says why the file could not be read."""

    path: Path
    before: Sequence[Cell]
    cells: Sequence[Cell]
    problem: str = ""


class Files:
    """An event only says when to look. What counts is whether the code in a file has changed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._stamps: dict[Path, tuple[int, ...]] = {}
        self._cells: dict[Path, Sequence[Cell]] = {}
        self.scan()

    def scan(self) -> list[Save]:
        patterns = "exercises/*/[!.#]*.py", "lessons/*/[!.]*.ipynb"
        paths = sorted(path for pattern in patterns for path in self._root.glob(pattern))
        return [save for path in paths if (save := self._look_at(path))]

    def _stamp(self, path: Path) -> tuple[int, ...] | None:
        try:
            status = path.stat()
        except OSError:  # between an editor's two renames
            return None
        return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino

    def _look_at(self, path: Path) -> Save | None:
        if (stamp := self._stamp(path)) is None or stamp == self._stamps.get(path):
            return None
        before, problem = self._cells.get(path, ()), ""
        try:
            cells: Sequence[Cell] = read_cells(path)
        except UsageError as error:
            cells, problem = before, str(error)
        if self._stamp(path) != stamp:  # still being written
            return None
        self._stamps[path], self._cells[path] = stamp, cells
        is_same = [text for _, text in cells] == [text for _, text in before]
        return None if is_same and not problem else Save(path, before, cells, problem)


def _wakeups(root: Path, stop: threading.Event) -> Iterator[object]:
    with contextlib.suppress(OSError, RuntimeError):  # as when the system has no watches left
        yield from watchfiles.watch(
            *filter(os.path.isdir, (root / "exercises", root / "lessons")),
            watch_filter=None,
            step=QUIET_MS,
            rust_timeout=RESCAN_MS,
            yield_on_timeout=True,
            stop_event=stop,
            ignore_permission_denied=True,
        )
    while not stop.wait(RESCAN_MS / 1000):
        yield None


@contextlib.contextmanager
def reporting_saves(root: Path, report: Callable[[Save], None]) -> Iterator[None]:
    """`report` is called from another thread."""
    files, stop = Files(root), threading.Event()

    def follow() -> None:
        for _ in _wakeups(root, stop):
            for save in files.scan():
                report(save)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(2)
