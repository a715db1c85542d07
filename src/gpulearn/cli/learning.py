"""Defines the commands on one exercise: `check`, `watch`, `hint`, `solution` and `explain`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gpulearn.cli.options import AsJson, ExerciseId, optional_id, print_json
from gpulearn.cli.workspace import (
    NOT_IN_WORKSPACE,
    current_workspace,
)
from gpulearn.course import guides
from gpulearn.findings import UsageError
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.report.terminal import console, table
from gpulearn.workspace import progress as workspace_progress
from gpulearn.workspace.answers import (
    answer_file,
    exercise_in,
    exercise_named,
    remarks_on,
    saved_answer,
)
from gpulearn.workspace.files import Workspace
from gpulearn.workspace.overview import hint_markdown, print_markdown
from gpulearn.workspace.progress import Progress

NO_WORKSPACE = f"{NOT_IN_WORKSPACE}, or name your answer with --file."


def _saved_answer(exercise: ExerciseFolder | None) -> tuple[ExerciseFolder, Path, list[str]]:
    """Return the attempt that was saved last, and a remark if a kernel has checked other code."""
    remarks = []
    if (workspace := Workspace.around(Path.cwd())) is None:
        raise UsageError(NO_WORKSPACE)
    try:
        progress = Progress(workspace)
    except UsageError:  # a record from a newer release does not stop a check
        exercise, file = exercise or workspace.current(), None
    else:
        status = progress.statuses[exercise.id] if exercise else progress.saved_last()
        exercise, file = status.exercise, status.latest
        if status.unsaved and status.path:
            remarks.append(
                f"The code that was last checked in {status.path.name} is not saved there. This "
                "verdict is on saved code: save the notebook, and check again."
            )
    if not (file := file or workspace.answer(exercise)).exists():
        raise UsageError(f"{file} does not exist. `gpulearn start` on the workspace adds it.")
    return exercise, file, remarks


def check(
    name: Annotated[
        str | None, optional_id("By default, the exercise that you saved last.")
    ] = None,
    file: Annotated[Path | None, typer.Option(help="A .py or .ipynb file to grade.")] = None,
    case: Annotated[
        int | None,
        typer.Option(metavar="N", help="Run only this case, and save its inputs. Not a grade."),
    ] = None,
    variant: Annotated[
        str | None,
        typer.Option(metavar="TOKEN", help="From a handout. By default, the file's own."),
    ] = None,
    as_json: AsJson = False,
    timed: Annotated[
        bool, typer.Option("--time/--no-time", help="On a GPU, time an answer that passes.")
    ] = True,
) -> None:
    """Grade an answer for correctness, safety and budgets. Exits with 0 only if it passes."""
    exercise, remarks = exercise_named(name) if name else None, list[str]()
    file = file or answer_file(name or "")
    option = f" --file {shlex.quote(str(file))}" if file else ""
    if file is None:
        exercise, file, remarks = _saved_answer(exercise)
    exercise = exercise or exercise_in(file)
    answer = saved_answer(file, exercise)
    remarks += remarks_on(answer, exercise, file)
    exercise = exercise.for_check(answer.code, variant)
    option += f" --variant {exercise.variant}" if exercise.variant else ""

    from gpulearn.device.detection import chosen_card
    from gpulearn.workspace.check import check_answer, check_case

    out, gpu, case_file = console(), None, None
    out.quiet = as_json
    if case is None:
        card, record = (
            chosen_card() if timed else None,
            workspace_progress.recorder(exercise, answer, file),
        )
        rerun = f"gpulearn check {exercise.id}{option} --case {{}}"
        verdict, gpu = check_answer(exercise, answer.code, card, out, record, remarks, rerun)
    else:
        verdict, case_file = check_case(exercise, answer.code, case, out, remarks)
    if as_json:
        print_json({**verdict.to_json(), "gpu": gpu, "case_file": case_file and str(case_file)})
    raise typer.Exit(0 if verdict.passed else 1)


def _current_exercise(workspace: Workspace) -> ExerciseFolder:
    progress = Progress(workspace)
    return (progress.next_step() or progress.saved_last()).exercise


def watch(
    name: Annotated[str | None, optional_id("Where to begin. By default, where you are.")] = None,
) -> None:
    """Grade each answer when you save it. The libraries stay loaded, so verdicts come quickly."""
    exercise, workspace = exercise_named(name) if name else None, current_workspace()

    from gpulearn.device.detection import chosen_card
    from gpulearn.workspace import watch as workspace_watch

    card = chosen_card()
    workspace_watch.watch(
        workspace, exercise or _current_exercise(workspace), console(), card.name if card else None
    )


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
        exercise = exercise_named(name)
    elif workspace:
        exercise = _current_exercise(workspace)
    else:
        raise UsageError(f"{NOT_IN_WORKSPACE}, or name the exercise: gpulearn hint ID")
    if number is not None and not 1 <= number <= len(exercise.hints):
        raise UsageError(f"{exercise.id} has hints 1 to {len(exercise.hints)}.")
    chosen = workspace_progress.take_hint(workspace, exercise, number)
    if not name:
        _markdown(f"**{exercise.id}**: {exercise.title}\n")
    _markdown(hint_markdown(exercise, chosen, f"`gpulearn hint {exercise.id} {chosen + 1}`"))


def solution(
    name: ExerciseId,
    raw: Annotated[bool, typer.Option("--raw", help="Print only a file that passes.")] = False,
) -> None:
    """Show the reference solution, with its explanation."""
    exercise = exercise_named(name)
    if raw:
        print(exercise.code("solution"), end="")
    else:
        code = f"```python\n{exercise.code('solution')}```"
        _markdown(f"# {exercise.title}\n\n{code}\n\n{exercise.explanation}")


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
