"""What `watch` prints. A terminal is cleared for each new verdict; a pipe gets a plain log."""

from __future__ import annotations

import os
import time
from pathlib import Path

import rich.markdown  # noqa: F401  # now, since a hint may be asked for in the middle of an import
from rich.console import Console
from rich.text import Text

from gpulearn.course import overview
from gpulearn.course.progress import Progress, Standing
from gpulearn.course.workspace import Workspace
from gpulearn.grading.folder import LANGUAGES, ExerciseFolder
from gpulearn.grading.verdict import Verdict
from gpulearn.views.terminal import plain, wrapped
from gpulearn.views.verdicts import verdict_text

KEYS = {"h": "hint", "r": "grade again", "n": "skip", "p": "progress", "q": "quit"}


class Screen:
    """`card` is the name of the GPU, if there is one."""

    def __init__(self, workspace: Workspace, out: Console, card: str | None) -> None:
        self._workspace, self._out, self._card = workspace, out, card
        self._was_read = False  # whether the learner has had time to read what is on it
        self._is_prompting = False

    def _say(self, text: Text) -> None:
        self._is_prompting = False
        self._out.print(text + plain("\n"), soft_wrap=True)

    def _note(self, sentence: str, style: str) -> None:
        self._say(wrapped(plain(sentence, style), self._out.width))

    def introduce(self, standing: Standing, word: str = "Now") -> None:
        paths = map(overview.shown, overview.places(self._workspace, standing))
        where = "\n  or   ".join(paths)
        self._say(overview.heading(standing.folder, word) + plain("\n  Edit ") + plain(where))

    def loading(self, folder: ExerciseFolder) -> None:
        self._was_read = True
        self._note(f"Getting {LANGUAGES[folder.language]} ready. You can start editing.", "dim")

    def grading(self, path: Path) -> None:
        if self._was_read:
            self._out.clear()
        self._was_read = False
        self._note(f"{time.strftime('%H:%M:%S')}  Grading {overview.shown(path)}", "dim")

    def verdict(self, folder: ExerciseFolder, verdict: Verdict, warning: str) -> None:
        self._say(verdict_text(verdict, self._out.width, f"gpulearn check {folder.id} --case {{}}"))
        if warning:
            self._note(warning, "yellow")
        if self._card and verdict.passed and folder.spec.benchmark:
            self._note(f"`gpulearn check {folder.id}` times it on your {self._card}.", "dim")

    def problem(self, sentence: str) -> None:
        self._note(sentence, "red")

    def hint(self, folder: ExerciseFolder, number: int) -> None:
        self._out.print(overview.heading(folder, "For"), soft_wrap=True)
        overview.print_markdown(overview.hint_markdown(folder, number, "press `h`"), self._out)
        self._out.print()

    def overview(self, progress: Progress) -> None:
        self._say(overview.overview_text(progress, self._out))

    def waiting(self, progress: Progress, folder: ExerciseFolder) -> None:
        """Said once, however many saves come that change no answer."""
        self._was_read = True
        if self._is_prompting:
            return
        if progress.next_step() is None:
            self._note(overview.FINISHED, "green")
        passed = overview.tally(list(progress.standings.values()))
        line = plain(f"Watching {folder.id}. {passed} passed.")
        if os.isatty(0):
            keys = (plain(key, "bold") + plain(f" {does}", "dim") for key, does in KEYS.items())
            line += plain("\n") + Text("   ").join(keys)
        self._say(line)
        self._is_prompting = True
