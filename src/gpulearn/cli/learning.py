"""Commands on one exercise: `check`, `watch`, `hint`, `solution` and `explain`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from gpulearn.cli.options import AsJson, ExerciseId, optional_id, print_json
from gpulearn.cli.workspace import NOT_IN_ONE, here, list_exercises, start, where_next
from gpulearn.course import catalogue, guides, recording
from gpulearn.course.answers import answer_in, remarks_on, saved_answer
from gpulearn.course.overview import hint_markdown, print_markdown
from gpulearn.course.progress import Progress
from gpulearn.course.workspace import Workspace
from gpulearn.findings import UsageError
from gpulearn.grading.folder import ExerciseFolder
from gpulearn.submission.files import read_cells
from gpulearn.views.terminal import console, table

__all__ = ["check", "explain", "hint", "list_exercises", "solution", "start", "watch", "where_next"]

NO_WORKSPACE = f"{NOT_IN_ONE}, or name your answer with --file."


def _exercise_in(file: Path) -> ExerciseFolder:
    cells = read_cells(file)
    named = (f for f in catalogue.exercises() if any(f.entry in text for _, text in cells))
    found = [folder for folder in named if answer_in(cells, folder, file.parent).code]
    if len(found) != 1:
        answers = " and ".join(folder.id for folder in found) or "no exercise"
        raise UsageError(
            f"{file} answers {answers}. Name the one to check: gpulearn check ID --file F"
        )
    return found[0]


def _saved_answer(folder: ExerciseFolder | None) -> tuple[ExerciseFolder, Path]:
    """The attempt that was saved last, in the exercise's file or in a notebook."""
    if (workspace := Workspace.around(Path.cwd())) is None:
        raise UsageError(NO_WORKSPACE)
    try:
        progress = Progress(workspace)
    except UsageError:  # a record from a newer release does not stop a check
        folder, file = folder or workspace.current(), None
    else:
        standing = progress.standings[folder.id] if folder else progress.saved_last()
        folder, file = standing.folder, standing.latest
    if not (file := file or workspace.answer(folder)).exists():
        raise UsageError(f"{file} does not exist. `gpulearn start` on the workspace adds it.")
    return folder, file


def check(
    name: Annotated[
        str | None, optional_id("By default, the exercise that you saved last.")
    ] = None,
    file: Annotated[Path | None, typer.Option(help="A .py or .ipynb file to grade.")] = None,
    as_json: AsJson = False,
    timed: Annotated[
        bool, typer.Option("--time/--no-time", help="On a GPU, time an answer that passes.")
    ] = True,
) -> None:
    """Grade an answer: is it right, is it safe, is it within budget? Exits 0 only if it passed."""
    folder = catalogue.exercise(name) if name else None
    if file is None:
        folder, file = _saved_answer(folder)
    folder = folder or _exercise_in(file)
    answer = saved_answer(file, folder)

    from gpulearn.course.checking import check_answer
    from gpulearn.frontends.hardware import chosen_card

    out = console()
    out.quiet = as_json
    card, record = chosen_card() if timed else None, recording.recorder(folder, answer, file)
    verdict, gpu = check_answer(
        folder, answer.code, card, out, record, remarks_on(answer, folder, file)
    )
    if as_json:
        print_json({**verdict.to_json(), "gpu": gpu})
    raise typer.Exit(0 if verdict.passed else 1)


def _in_hand(workspace: Workspace) -> ExerciseFolder:
    progress = Progress(workspace)
    return (progress.next_step() or progress.saved_last()).folder


def watch(
    name: Annotated[str | None, optional_id("Where to begin. By default, where you are.")] = None,
) -> None:
    """Grade each answer as you save it, with the libraries kept loaded."""
    folder, workspace = catalogue.exercise(name) if name else None, here()

    from gpulearn.course.watch import session
    from gpulearn.frontends.hardware import chosen_card

    card = chosen_card()
    session.watch(workspace, folder or _in_hand(workspace), console(), card.name if card else None)


def _markdown(text: str) -> None:
    print_markdown(text, console())


def hint(
    name: Annotated[str | None, optional_id("By default, the exercise that you are on.")] = None,
    number: Annotated[
        int | None,
        typer.Argument(metavar="[N]", help="1 is a nudge; 3 is nearly the answer."),
    ] = None,
) -> None:
    """Show an exercise's next hint. A workspace remembers which you have seen."""
    if name and name.isdecimal() and number is None:
        number, name = int(name), None
    workspace = Workspace.around(Path.cwd())
    if name:
        folder = catalogue.exercise(name)
    elif workspace:
        folder = _in_hand(workspace)
    else:
        raise UsageError(f"{NOT_IN_ONE}, or name the exercise: gpulearn hint ID")
    if number is not None and not 1 <= number <= len(folder.hints):
        raise UsageError(f"{folder.id} has hints 1 to {len(folder.hints)}.")
    chosen = recording.take_hint(workspace, folder, number)
    if not name:
        _markdown(f"**{folder.id}**: {folder.title}\n")
    _markdown(hint_markdown(folder, chosen, f"`gpulearn hint {folder.id} {chosen + 1}`"))


def solution(
    name: ExerciseId,
    raw: Annotated[bool, typer.Option("--raw", help="Print only a file that passes.")] = False,
) -> None:
    """Show the reference solution, with its reasoning."""
    folder = catalogue.exercise(name)
    if raw:
        print(folder.code("solution"), end="")
    else:
        _markdown(
            f"# {folder.title}\n\n```python\n{folder.code('solution')}```\n\n{folder.explanation}"
        )


def explain(
    kinds: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KIND]...", help="Such as race. By default, list the kinds."),
    ] = None,
) -> None:
    """Explain a kind of finding, with an example and its fix."""
    if kinds:
        _markdown("\n\n".join(guides.explanation(kind) for kind in kinds))
    else:
        rows = [("kind", "means"), *guides.summaries().items()]
        console().print(table(rows, left=2), soft_wrap=True)
        print("\n`gpulearn explain KIND` gives an example and its fix.")
