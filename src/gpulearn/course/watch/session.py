"""The loop itself: which exercise the learner is on, and what each save and key leads to."""

from __future__ import annotations

import collections
import contextlib
import queue
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from gpulearn.course import catalogue, recording
from gpulearn.course.answers import identity_in, remarks_on, saved_answer
from gpulearn.course.progress import Progress
from gpulearn.course.watch.interrupting import Superseded, interruptible
from gpulearn.course.watch.keys import reporting_keys
from gpulearn.course.watch.saves import Save, reporting_saves
from gpulearn.course.watch.screen import Screen
from gpulearn.course.workspace import Workspace
from gpulearn.findings import UsageError
from gpulearn.grading.folder import ExerciseFolder
from gpulearn.grading.grader import grade, prepare
from gpulearn.submission.files import read_cells


class Session:
    def __init__(self, workspace: Workspace, folder: ExerciseFolder, screen: Screen) -> None:
        self._root, self._current, self._screen = workspace.root, folder, screen
        self._folders = catalogue.exercises()
        self._inbox: queue.SimpleQueue[Save | str] = queue.SimpleQueue()
        self._events: collections.deque[Save | str] = collections.deque()
        self._due: dict[str, tuple[ExerciseFolder, Path]] = {}  # to grade, in this order
        self._prepared: set[str] = set()

    @property
    def _workspace(self) -> Workspace:
        """Read afresh, since `start` or `reset` may have run in another terminal."""
        return Workspace(self._root)

    def run(self) -> None:
        with reporting_saves(self._root, self._inbox.put), reporting_keys(self._inbox.put):
            self._turn_to(self._current)
            while True:
                self._collect()
                if self._events:
                    self._handle(self._events.popleft())
                elif self._due:
                    self._grade(*next(iter(self._due.values())))
                elif self._current.id not in self._prepared:
                    self._prepare(self._current)
                else:
                    self._screen.waiting(Progress(self._workspace), self._current)
                    while not self._events:
                        self._take(self._inbox.get())

    def _take(self, event: Save | str) -> None:
        """Some keys are served at once, even in the middle of a grade."""
        if event == "q":
            raise KeyboardInterrupt
        if event == "h":
            number = recording.take_hint(self._workspace, self._current, None)
            self._screen.hint(self._current, number)
        elif isinstance(event, Save) or event in ("n", "r", "p"):
            self._events.append(event)

    def _collect(self) -> None:
        while not self._inbox.empty():
            self._take(self._inbox.get())

    def _handle(self, event: Save | str) -> None:
        if isinstance(event, Save):
            self._saved(event)
        elif event == "p":
            self._screen.overview(Progress(self._workspace))
        elif event == "r":
            self._queue(self._current, Progress(self._workspace).standings[self._current.id].latest)
        elif following := Progress(self._workspace).after(self._current):
            self._due.clear()
            self._turn_to(following.folder)

    def _turn_to(self, folder: ExerciseFolder) -> None:
        self._current = folder
        recording.visit(self._workspace, folder)
        standing = Progress(self._workspace).standings[folder.id]
        self._screen.introduce(standing)
        if standing.latest and not (standing.unsaved or standing.passed):
            self._queue(folder, standing.latest)

    def _queue(self, folder: ExerciseFolder, path: Path | None) -> None:
        self._due[folder.id] = folder, path or self._workspace.answer(folder)

    def _saved(self, save: Save) -> None:
        if save.problem:
            self._screen.problem(save.problem)
        elif save.path.suffix == ".ipynb":
            for folder in self._folders:
                if save.path == self._workspace.notebook(folder) and _has_changed(folder, save):
                    self._queue(folder, save.path)
        elif owner := next((it for it in self._folders if self._is_file_of(it, save)), None):
            # `start` and `reset` write files too.
            if owner.id == self._current.id or self._workspace.is_edited(owner):
                self._queue(owner, save.path)
        elif (file := self._workspace.answer(self._current)).parent == save.path.parent:
            with contextlib.suppress(UsageError):  # a module of the learner's own
                if save.path.stem in read_cells(file)[0][1]:
                    self._queue(self._current, file)

    def _is_file_of(self, folder: ExerciseFolder, save: Save) -> bool:
        return self._workspace.answer(folder) == save.path

    def _is_outdated(self, path: Path | None, *, but: Sequence[Path | None] = ()) -> bool:
        """Whether the learner has moved on, or saved `path` again. None stands for any file."""
        self._collect()
        saved = [it.path for it in self._events if isinstance(it, Save)]
        return "n" in self._events or any(path in (it, None) and it not in but for it in saved)

    def _prepare(self, folder: ExerciseFolder) -> None:
        """A save of this exercise would need all of this anyway, so it does not interrupt."""
        self._screen.loading(folder)
        own = self._workspace.answer(folder), self._workspace.notebook(folder)
        with contextlib.suppress(Superseded):
            with interruptible(lambda: self._is_outdated(None, but=own)):
                prepare(folder)
            self._prepared.add(folder.id)

    def _grade(self, folder: ExerciseFolder, path: Path) -> None:
        self._current = folder
        try:
            answer = saved_answer(path, folder)
            record = recording.recorder(folder, answer, path)
            self._screen.grading(path)
            with interruptible(lambda: self._is_outdated(path)):
                verdict = grade(folder, answer.code)
        except Superseded:
            return  # it stays due
        except UsageError as error:
            del self._due[folder.id]
            self._screen.problem(str(error))
            return
        if self._is_outdated(path):
            return
        del self._due[folder.id]
        self._prepared.add(folder.id)
        verdict = replace(verdict, remarks=tuple(remarks_on(answer, folder, path)))
        self._screen.verdict(folder, verdict, record(verdict))
        if verdict.passed and not self._due:
            following = Progress(self._workspace).after(folder)
            if following and following.folder.id != folder.id:
                self._current = following.folder
                recording.visit(self._workspace, following.folder)
                self._screen.introduce(following, word="Next")


def _has_changed(folder: ExerciseFolder, save: Save) -> bool:
    try:
        before, now = (
            identity_in(cells, folder, save.path.parent) for cells in (save.before, save.cells)
        )
    except UsageError:  # grading it will say why
        return True
    return now.is_attempt and now != before


def watch(workspace: Workspace, folder: ExerciseFolder, out: Console, card: str | None) -> None:
    """Until `q`, Ctrl-C or a signal to end. The warm parent ends with this process."""
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    with contextlib.suppress(KeyboardInterrupt):
        Session(workspace, folder, Screen(workspace, out, card)).run()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second Ctrl-C would cut the cleaning up short
