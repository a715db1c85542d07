"""`grade`: a whole class."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpulearn.findings import UsageError
from gpulearn.report.terminal import console, plain

if TYPE_CHECKING:
    from gpulearn.classroom.records import Row
    from gpulearn.classroom.run import Outcome

MOST_LISTED = 10


def _listed(heading: str, rows: list[Row]) -> list[str]:
    lines = [f"  {row.student.key}: {row.reason[:200]}" for row in rows[:MOST_LISTED]]
    lines += [f"  and {len(rows) - MOST_LISTED} more"] * (len(rows) > MOST_LISTED)
    return ["", heading, *lines] if rows else []


def _summary(outcome: Outcome, out: Path) -> list[str]:
    rows, statuses = outcome.rows, Counter(row.status for row in outcome.rows)
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    lines = [
        f"{len(rows)} student{'s' * (len(rows) != 1)}: {counts}.",
        f"Answers run: {outcome.graded}. Verdicts known already: {outcome.reused}.",
        *outcome.warnings,
    ]
    if flagged := sum(bool(row.flags) for row in rows):
        lines.append(f"Flagged for a matching answer, with no penalty: {flagged}.")
    lines += _listed(
        "These get 0, since nothing that they handed in could be read:",
        [row for row in rows if row.status == "refused"],
    )
    lines += _listed(
        "These have no score yet. Settle each in grades.csv, and run this again:",
        [row for row in rows if row.score is None],
    )
    files = {"Report": out / "report.html", "Grades": out / "grades.csv"}
    files |= {"Feedback": out / "feedback"} | (
        {"To upload": outcome.export} if outcome.export else {}
    )
    lines += ["", *(f"{name + ':':11}{path}" for name, path in files.items())]
    if outcome.kept_copy:
        lines.append(f"Your changes to grades.csv were read. As you saved it: {outcome.kept_copy}")
    return [line.replace("\n", " ") for line in lines]  # a file's name may hold one


def grade(
    assignment: Annotated[Path, typer.Argument(help="The assignment's TOML file.")],
    submissions: Annotated[Path, typer.Argument(help="A folder or a zip of students' work.")],
    out: Annotated[Path, typer.Option(help="The folder for grades, feedback and the report.")],
    roster: Annotated[
        Path | None, typer.Option(help="The class list, or a Canvas or Moodle export to fill in.")
    ] = None,
    column: Annotated[
        str | None, typer.Option(help="The export's column for this assignment.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Workers. By default, one a core.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")
    ] = None,
    regrade: Annotated[
        list[str] | None,
        typer.Option(metavar="STUDENT", help="Run their answers again, though nothing changed."),
    ] = None,
    sandbox: Annotated[
        bool, typer.Option(help="Without it, students' code can do whatever you can.")
    ] = True,
) -> None:
    """Grade a class. Run it again to resume, or to regrade what has changed."""
    from rich import progress

    from gpulearn.classroom.assignment import read_assignment
    from gpulearn.classroom.roster import read_roster
    from gpulearn.classroom.run import Settings, grade_class
    from gpulearn.workers.sandbox import is_visible

    if submissions.suffix == ".toml" != assignment.suffix:
        raise UsageError(f"The assignment comes first: gpulearn grade {submissions} {assignment}")
    if column and not roster:
        raise UsageError("--column names a column of the export that --roster gives.")
    if jobs and scheduler:
        raise UsageError("With --scheduler, the cluster decides the workers. Leave out --jobs.")
    if sandbox and is_visible(assignment):
        raise UsageError(
            f"{assignment} lies among the libraries, where students' code can read it."
        )
    task = read_assignment(assignment)
    settings = Settings(
        read_roster(roster) if roster else None, column, jobs, scheduler, sandbox, regrade or ()
    )
    errors = console(stderr=True)
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    bar = progress.Progress("Students", *columns, console=errors, disable=not errors.is_terminal)
    line = bar.add_task("", total=None)
    try:
        with bar:
            outcome = grade_class(
                task,
                submissions,
                out,
                settings,
                lambda n, of: bar.update(line, completed=n, total=of),
            )
    except KeyboardInterrupt:
        errors.print(plain("Stopped. Run the same command again to go on from here."))
        raise typer.Exit(130) from None
    except OSError as error:
        raise UsageError(
            f"Cannot use {error.filename or out}: {error.strerror or error}."
        ) from None
    console().print(plain("\n".join(_summary(outcome, out))), soft_wrap=True)
    raise typer.Exit(int(any(row.status == "grader-error" for row in outcome.rows)))
