"""Formats progress as text: the whole course at a glance, the current lesson, and the next step."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from gpulearn.course.catalogue import lessons, part_name
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.report.terminal import plain, wrapped
from gpulearn.workspace import history
from gpulearn.workspace.files import Workspace
from gpulearn.workspace.progress import Progress, Standing, State

# A mark, its stand-in where the terminal has only ASCII, its colour, and its meaning.
MARKS: dict[State, tuple[str, str, str, str]] = {
    "passed": ("●", "#", "green", "passed"),
    "failed": ("×", "x", "red", "failed"),
    "stale": ("◐", "~", "yellow", "changed since it passed"),
    "started": ("○", "o", "yellow", "started"),
    "not-started": ("·", ".", "dim", ""),
}
FINISHED = "Every exercise has passed. That is the whole course: well done."


def shown(path: Path) -> str:
    """Return a path as the learner would type it, relative to the current directory."""
    return os.path.relpath(path)


def _mark(state: State, out: Console) -> Text:
    mark, stand_in, colour, _ = MARKS[state]
    return plain(stand_in if out.options.ascii_only else mark, colour)


def state_words(standing: Standing) -> str:
    """Return an exercise's state in words."""
    meaning = MARKS[standing.state][3]
    return f"{meaning}, in a notebook that is not saved" if standing.unsaved else meaning


def tally(standings: Sequence[Standing]) -> str:
    """Return how many have passed, as in `5 of 18`."""
    return f"{sum(standing.passed for standing in standings)} of {len(standings)}"


def _part_of(standing: Standing) -> str:
    lesson = lessons().get(standing.folder.lesson)
    return lesson.part if lesson else part_name(standing.folder.part)


def _parts(standings: Sequence[Standing], out: Console) -> list[Text]:
    lines = []
    for part, members in itertools.groupby(standings, _part_of):
        group = list(members)
        lines.append(plain(f"  {part:9}", "bold") + plain(f"{tally(group):>8} "))
        indent = len(lines[-1])
        for number, exercises in itertools.groupby(group, lambda standing: standing.folder.lesson):
            marks = Text().join(_mark(standing.state, out) for standing in exercises)
            if len(lines[-1]) + 5 + len(marks) > out.width:
                lines.append(plain(" " * indent))
            lines[-1] += plain(f"  {number:2} ", "dim") + marks
    return lines


def _lesson(standings: Sequence[Standing], number: int, out: Console) -> list[Text]:
    title = f": {lesson.title}" if (lesson := lessons().get(number)) else ""
    members = [standing for standing in standings if standing.folder.lesson == number]
    width = max(len(standing.folder.id) for standing in members)
    lines = [plain(f"Lesson {number}{title}", "bold")]
    for standing in members:
        words = plain(f" {standing.folder.id:{width}}   {state_words(standing)}".rstrip())
        lines.append(plain("  ") + _mark(standing.state, out) + words)
    return lines


def heading(folder: ExerciseFolder, word: str) -> Text:
    """Return a line such as `Next: numba/blur, Blur an image`."""
    return plain(f"{word}: {folder.id}", "bold") + plain(f", {folder.title}")


def places(workspace: Workspace, standing: Standing) -> list[Path]:
    """Return the file that the learner is working in, or else those that they could use."""
    both = workspace.answer(standing.folder), workspace.notebook(standing.folder)
    return [standing.path] if standing.path else [path for path in both if path]


def _next_step(workspace: Workspace, standing: Standing) -> list[Text]:
    lines = [heading(standing.folder, "Next")]
    for path in reversed(places(workspace, standing)):
        if not path.exists():
            command = "gpulearn start DIR   adds"
        elif path == workspace.notebook(standing.folder):
            command = "gpulearn lab         opens"
        elif path == workspace.answer(standing.folder):
            command = "gpulearn watch       grades each save of"
        else:
            command = "gpulearn check       grades"
        lines.append(plain(f"  {command} {shown(path)}"))
    return [*lines, plain("  gpulearn hint        gives a hint, and --help lists the commands")]


def overview_text(progress: Progress, out: Console) -> Text:
    """Return what `gpulearn` prints in a workspace."""
    standings, step = list(progress.standings.values()), progress.next_step()
    paragraphs = [[plain(f"{tally(standings)} exercises passed", "bold")], _parts(standings, out)]
    states = [
        state for state in MARKS if MARKS[state][3] and any(one.state == state for one in standings)
    ]
    if states:
        key = Text("   ").join(
            _mark(state, out) + plain(f" {MARKS[state][3]}", "dim") for state in states
        )
        paragraphs.append([plain("  ") + key])
    if step:
        paragraphs.append(_lesson(standings, step.folder.lesson, out))
    paragraphs.append(_next_step(progress.workspace, step) if step else [plain(FINISHED, "green")])
    unsaved = dict.fromkeys(
        standing.path
        for standing in standings
        if standing.passed and standing.unsaved and standing.path
    )
    notes = [
        f"Save {shown(path)}: an answer that passed is not in its file yet." for path in unsaved
    ]
    if progress.is_damaged:
        notes.append(
            f"{history.PATH} is damaged, so some passes may be missing. Your answers are safe: "
            "check them again."
        )
    paragraphs += [[wrapped(plain(note, "yellow"), out.width)] for note in notes]
    return Text("\n\n").join(Text("\n").join(lines) for lines in paragraphs)


def hint_markdown(folder: ExerciseFolder, number: int, more: str) -> str:
    """Return one hint, or all for a number past the last. `more` says how to get the next."""
    count = len(folder.hints)
    numbers = [number] if number <= count else range(1, count + 1)
    hints = [
        f"**Hint {shown_number} of {count}.** {folder.hints[shown_number - 1]}"
        for shown_number in numbers
    ]
    more = more if number < count else f"`gpulearn solution {folder.id}`"
    return "\n\n".join([*hints, f"More: {more}"])


def print_markdown(text: str, out: Console) -> None:
    """Print Markdown: rendered in a terminal, and unchanged elsewhere."""
    from rich.markdown import Markdown

    out.print(Markdown(text) if out.is_terminal else plain(text), soft_wrap=not out.is_terminal)
