"""Defines the commands on a whole workspace: `gpulearn`, `start`, `list`, `reset` and `lab`."""

from __future__ import annotations

import importlib.util
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from gpulearn.cli.options import AsJson, ExerciseId, print_json
from gpulearn.course import catalogue
from gpulearn.course.catalogue import lessons
from gpulearn.findings import UsageError
from gpulearn.grading.exercise import LANGUAGES
from gpulearn.report.terminal import console, plain, table
from gpulearn.text import plural
from gpulearn.workspace import files, progress
from gpulearn.workspace.answers import exercise_named
from gpulearn.workspace.files import Workspace
from gpulearn.workspace.overview import overview_text, shown, state_words
from gpulearn.workspace.progress import Progress

NOT_IN_ONE = "This folder is not in a workspace. Make one with `gpulearn start DIR` and go there"
LAB_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}
MOST_NAMED = 8


def here() -> Workspace:
    """Return the workspace around the current directory. Raises `UsageError` if there is none."""
    if (workspace := Workspace.around(Path.cwd())) is None:
        raise UsageError(f"{NOT_IN_ONE}.")
    return workspace


def _say(*lines: str) -> None:
    console().print(plain("\n".join(lines)), soft_wrap=True)


def where_next() -> None:
    """Print the learner's progress and next step, or else how to make a workspace."""
    if workspace := Workspace.around(Path.cwd()):
        out = console()
        out.print(overview_text(Progress(workspace), out), soft_wrap=True)
    else:
        print("`gpulearn demo` shows what this is, and `gpulearn start DIR` makes you a workspace.")
        print("`gpulearn --help` lists the commands.")


def start(directory: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Create a workspace, or update one. Files that you have edited are never changed."""
    changes = Workspace(directory).update()
    summary = f"Added {plural(len(changes.added), 'file')} to {directory}"
    if changes.updated:
        summary += f", updated {len(changes.updated)} that you had not edited"
    if changes.kept:
        summary += f", and left {len(changes.kept)} as they were"
    _say(f"{summary}.\n")
    if outdated := changes.outdated:
        _say("The course has newer versions of these, which you have edited:")
        _say(*(f"  {name}" for name in outdated[:MOST_NAMED]))
        if len(outdated) > MOST_NAMED:
            _say(f"  and {len(outdated) - MOST_NAMED} more")
        _say("`gpulearn reset ID` fetches an exercise's, or with --lesson its notebook.")
        _say("It keeps a copy of yours.\n")
    if directory.resolve() != Path.cwd():
        _say(f"  cd {shlex.quote(str(directory))}")
    _say(
        "  gpulearn lab     opens the next lesson in JupyterLab",
        "  gpulearn watch   grades an exercise each time that you save it, in any editor",
        "  gpulearn         shows how far you are, and what comes next",
    )


def list_exercises(as_json: AsJson = False) -> None:
    """List the exercises in course order. In a workspace, show the state of each."""
    folders, workspace = catalogue.exercises(), Workspace.around(Path.cwd())
    standings = Progress(workspace).standings if workspace else {}
    if as_json:
        fields = ("id", "part", "lesson", "language", "title")
        print_json(
            [
                {field: getattr(folder, field) for field in fields}
                | ({"state": standings[folder.id].state} if standings else {})
                for folder in folders
            ]
        )
        return
    rows = [["lesson", "id", "language", "title", "state" if standings else ""]]
    for folder in folders:
        state = state_words(standings[folder.id]) if standings else ""
        rows.append(
            [str(folder.lesson), folder.id, LANGUAGES[folder.language], folder.title, state]
        )
    console().print(table(rows, left=5), soft_wrap=True)


def reset(
    name: ExerciseId,
    whole_lesson: Annotated[
        bool, typer.Option("--lesson", help="Reset its lesson's notebook, and not its file.")
    ] = False,
) -> None:
    """Restore an exercise's starting code. Your version is kept in backups/."""
    folder, workspace = exercise_named(name), here()
    path, notebook, folders = workspace.answer(folder), workspace.notebook(folder), [folder]
    if not whole_lesson:
        text = files.starting_file(folder)
    elif notebook:
        path, text = notebook, files.starting_notebook(lessons()[folder.lesson].notebook)
        folders[:0] = (other for other in catalogue.exercises() if other.lesson == folder.lesson)
    else:
        raise UsageError(f"{folder.id} has no lesson.")
    copy = workspace.restore(path, text)
    for each in folders:
        progress.forget(workspace, each, path)
    _say(
        f"{shown(path)} is as it was handed out.",
        f"Your version is kept in {shown(copy)}." if copy else "It held no work of yours to keep.",
    )
    if whole_lesson:
        _say("If the notebook is open, reload it from disk before you save it again.")
    elif notebook and Progress(workspace).standings[folder.id].path == notebook:
        _say(f"Your answer in {shown(notebook)} is untouched. --lesson resets that notebook.")


def lab(
    context: typer.Context,
    number: Annotated[
        int | None, typer.Option("--lesson", metavar="N", help="By default, the one you are on.")
    ] = None,
) -> None:
    """Open the next lesson in JupyterLab. Other options, such as --no-browser, go to JupyterLab."""
    workspace, known = here(), lessons()
    if number is None:
        step = Progress(workspace).next_step()
        number = step.folder.lesson if step else max(known)
    if number not in known:
        raise UsageError(f"There is no lesson {number}. They go from {min(known)} to {max(known)}.")
    notebook = known[number].notebook
    if not (workspace.root / notebook).is_file():
        raise UsageError(f"{notebook} does not exist. `gpulearn start` on the workspace adds it.")
    if importlib.util.find_spec("jupyterlab") is None:
        # A JupyterLab from elsewhere would start kernels that cannot import gpulearn.
        raise UsageError(
            f"JupyterLab is not installed beside gpulearn. Run `{shlex.quote(sys.executable)} -m "
            f"pip install jupyterlab`, or open {shown(workspace.root / notebook)} in VS Code."
        )
    _say(f"Opening lesson {number}, {known[number].title}. Ctrl-C stops JupyterLab.")
    options = [
        f"--ServerApp.root_dir={workspace.root}",
        f"--LabApp.default_url=/lab/tree/{quote(notebook.as_posix())}",
    ]
    os.execv(sys.executable, [sys.executable, "-P", "-m", "jupyterlab", *options, *context.args])
