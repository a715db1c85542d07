"""The `grade` command, which grades a whole class."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpulearn.findings import UsageError
from gpulearn.report.terminal import console, plain
from gpulearn.text import plural

if TYPE_CHECKING:
    from gpulearn.classroom.lms.gradebook import Cell
    from gpulearn.classroom.lms.upload import UploadFiles
    from gpulearn.classroom.records import GradeRow
    from gpulearn.classroom.run import RunOutcome

MAX_LISTED = 10
MAX_CELL_WIDTH = 60


def _listed(heading: str, rows: list[GradeRow]) -> list[str]:
    lines = [f"  {row.student.key}: {row.reason[:200]}" for row in rows[:MAX_LISTED]]
    if len(rows) > MAX_LISTED:
        lines.append(f"  and {len(rows) - MAX_LISTED} more")
    return ["", heading, *lines] if rows else []


def _cell_line(cell: Cell, relation: str) -> str:
    old, new = (
        f"{text[:MAX_CELL_WIDTH]}…" if len(text) > MAX_CELL_WIDTH else text or "blank"
        for text in (cell.old, cell.new)
    )
    note = f" ({cell.note})" if cell.note else ""
    return f"  {cell.student}, {cell.column}: {old}{relation}{new}{note}"


def _preview(upload: UploadFiles) -> list[str]:
    """Return a line for every cell that the upload changes, and for every one that is held back."""
    if not upload.preview:
        return []
    lines = [f"The upload changes {plural(len(upload.changes), 'cell')}."]
    lines += [_cell_line(cell, " -> ") for cell in upload.changes]
    if upload.held:
        held = plural(len(upload.held), "cell")
        lines += ["", f"It leaves {held} unchanged that gpulearn would fill differently."]
        lines += [_cell_line(cell, " stays, not ") for cell in upload.held]
    return [*lines, "", *upload.advice, ""] if upload.advice else [*lines, ""]


def _summary(outcome: RunOutcome, out: Path) -> list[str]:
    rows, upload = outcome.rows, outcome.upload
    statuses = Counter(row.status for row in rows)
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    lines = [
        *_preview(upload),
        f"{plural(len(rows), 'student')}: {counts}.",
        f"Answers run: {outcome.graded}. Verdicts known already: {outcome.reused}.",
        *outcome.warnings,
    ]
    if flagged := sum(bool(row.flags) for row in rows):
        lines.append(f"Flagged for a matching answer, with no penalty: {flagged}.")
    if unmarked := sum(row.awaits_only_marking for row in rows):
        lines.append(
            f"Only the written answers are left to mark for {plural(unmarked, 'student')}."
        )
    lines += _listed(
        "These get 0, since nothing that they submitted could be read:",
        [row for row in rows if row.status == "refused"],
    )
    lines += _listed(
        "These have no score yet. Resolve each in grades.csv, and run this again:",
        [row for row in rows if row.score is None and not row.awaits_only_marking],
    )
    files = [
        ("Report", out / "report.html"),
        ("To mark", out / "written.html" if rows and rows[0].written else None),
        ("Grades", out / "grades.csv"),
        ("Feedback", out / "feedback"),
        ("Filled in", upload.filled),
        ("Preview", upload.preview),
        ("To upload", upload.grades),
        *(("Then" if upload.grades else "To upload", path) for path in upload.feedback),
    ]
    lines += ["", *(f"{name + ':':11}{path}" for name, path in files if path)]
    if outcome.kept_copy:
        lines.append(f"Your changes to grades.csv were read. As you saved it: {outcome.kept_copy}")
    return [" ".join(line.splitlines()) for line in lines]  # a name or a cell may hold a newline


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
    groups: Annotated[
        Path | None,
        typer.Option(
            help="A list of students and their groups, such as a Canvas group set export."
        ),
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(help="The encoding of the roster and groups file, such as windows-1250."),
    ] = None,
    overwrite: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STUDENT",
            help="Replace the grade that the platform has for them, or for `all`.",
        ),
    ] = None,
    no_canvas_late_policy: Annotated[
        bool,
        typer.Option(
            "--no-canvas-late-policy",
            help="The Canvas course deducts nothing for late work, so upload penalized scores.",
        ),
    ] = False,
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

    from gpulearn.classroom.assignments.assignment import read_assignment
    from gpulearn.classroom.intake.roster import read_roster
    from gpulearn.classroom.run import Settings, grade_class
    from gpulearn.workers.sandbox import is_visible

    if submissions.suffix == ".toml" != assignment.suffix:
        raise UsageError(f"The assignment comes first: gpulearn grade {submissions} {assignment}")
    if column and not roster:
        raise UsageError("--column names a column of the export that --roster gives.")
    for option, value in (("groups", groups), ("encoding", encoding), ("overwrite", overwrite)):
        if value and not roster:
            raise UsageError(f"--{option} needs --roster.")
    if jobs and scheduler:
        raise UsageError("With --scheduler, the cluster decides the workers. Leave out --jobs.")
    if sandbox and is_visible(assignment):
        raise UsageError(
            f"{assignment} lies among the libraries, where students' code can read it."
        )
    terms, errors = read_assignment(assignment), console(stderr=True)
    for notice in terms.notices:
        errors.print(plain(notice), soft_wrap=True)
    students = read_roster(roster, encoding=encoding, groups=groups) if roster else None
    settings = Settings(
        students,
        column,
        jobs,
        scheduler,
        sandbox,
        regrade or (),
        overwrite or (),
        canvas_may_deduct=not no_canvas_late_policy,
    )
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    bar = progress.Progress("Students", *columns, console=errors, disable=not errors.is_terminal)
    line = bar.add_task("", total=None)
    try:
        with bar:
            outcome = grade_class(
                terms,
                submissions,
                out,
                settings,
                lambda done, total: bar.update(line, completed=done, total=total),
            )
    except KeyboardInterrupt:
        errors.print(plain("Stopped. Run the same command again to resume."))
        raise typer.Exit(130) from None
    except OSError as error:
        raise UsageError(
            f"Cannot use {error.filename or out}: {error.strerror or error}."
        ) from None
    console().print(plain("\n".join(_summary(outcome, out))), soft_wrap=True)
    raise typer.Exit(int(any(row.status == "grader-error" for row in outcome.rows)))
