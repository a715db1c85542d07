"""Defines the commands that show what this machine can do: `demo`, `bench` and `doctor`."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated

import typer

from gpulearn.cli.options import AsJson, optional_id, print_json
from gpulearn.course import catalogue
from gpulearn.report.terminal import console, plain, table
from gpulearn.workspace.answers import exercise_named
from gpulearn.workspace.files import Workspace

if TYPE_CHECKING:
    from gpulearn.doctor.machine import Machine
    from gpulearn.grading.exercise import ExerciseFolder


def demo() -> None:
    """Grade a kernel with a data race, explain the race, and grade the fix. Needs no GPU."""
    from gpulearn.course.demo import run_demo

    raise typer.Exit(0 if run_demo(console()) else 1)


def bench(
    names: Annotated[list[str] | None, optional_id("By default, all.", "[ID]...")] = None,
    as_json: AsJson = False,
    record: Annotated[Path | None, typer.Option(help="Add the times to this JSON record.")] = None,
) -> None:
    """Check and time your answers, the reference kernels and the libraries on a GPU."""
    from gpulearn.device.detection import chosen_card
    from gpulearn.findings import UsageError
    from gpulearn.report.timings import timing_text
    from gpulearn.timing import bench as timer
    from gpulearn.timing.record import add_to_record, recorded_exercises
    from gpulearn.workspace.check import answer_to_time

    exercises = [exercise_named(name) for name in names or ()]
    exercises = exercises or [
        exercise for exercise in catalogue.exercises() if exercise.spec.benchmark
    ]
    card, workspace = chosen_card(), Workspace.around(Path.cwd())
    out, notices = console(), console(stderr=as_json)
    out.quiet = as_json
    if card is None:
        if record:
            raise UsageError("There is no GPU here, so there is nothing to record.")
        notices.print(plain("No GPU is in use, so nothing was timed. These are recorded runs.\n"))
    timings, failures = [], 0
    for exercise in exercises:
        try:
            if not exercise.spec.benchmark:
                raise timer.BenchError("this exercise has nothing to time")
            if card:
                answer, note = answer_to_time(exercise, workspace)
                timing = timer.bench(exercise, card, answer)
                timing = replace(timing, answer_note=note or timing.answer_note)
            elif (found := recorded_exercises().get(exercise.id)) is None:
                raise timer.BenchError("no run was recorded")
            else:
                timing = found
        except timer.BenchError as error:
            notices.print(plain(f"{exercise.id} was not timed: {error}\n", "yellow"))
            failures += 1
            continue
        timings.append(timing)
        out.print(timing_text(timing), "", sep="\n", soft_wrap=True)
        if record:
            add_to_record(record, "exercises", {exercise.id: timing})
    if as_json:
        print_json([asdict(timing) for timing in timings])
    raise typer.Exit(1 if failures else 0)


def doctor() -> None:
    """Show the GPU, the driver and the libraries, test each language, and say what to fix."""
    with _empty_cache():
        healthy = _examine()
    console().print(plain("\nNothing to fix." if healthy else "\nSomething above needs fixing."))
    raise typer.Exit(0 if healthy else 1)


@contextlib.contextmanager
def _empty_cache() -> Iterator[None]:
    """Use a temporary compile cache, since cached PTX would hide a broken compiler."""
    before = os.environ.get("GPULEARN_CACHE", "")
    with tempfile.TemporaryDirectory(prefix="gpulearn-") as folder:
        os.environ["GPULEARN_CACHE"] = folder
        try:
            yield
        finally:
            os.environ["GPULEARN_CACHE"] = before


def _examine() -> bool:
    """Print the machine, its problems and each language's result. Return whether all is well."""
    from gpulearn.doctor.problems import PROBES, diagnose, inspect_machine, remarks
    from gpulearn.grading.exercise import LANGUAGES

    machine, out = inspect_machine(), console()
    out.print(table(_description(machine), left=2, heading=False), "", sep="\n", soft_wrap=True)
    problems = diagnose(machine)
    for found, label, style in ((remarks(machine), "Note: ", "yellow"), (problems, "", "bold red")):
        for problem in found:
            advice = indent(f'{problem.fix}\nSee "{problem.section}" in the Set-up guide.', "  ")
            out.print(plain(label + problem.what, style) + plain(f"\n{advice}\n"), soft_wrap=True)
    healthy = not problems
    for exercise in map(catalogue.exercise, PROBES):
        # Grading imports NumPy into this process, which a broken one could crash.
        failure = "NumPy cannot be imported" if "numpy" in machine.broken else _failure(exercise)
        if problems:  # they say more than a traceback would
            failure = failure.strip().rpartition("\n")[2]
        result = (
            plain(f"fails: {failure}", "red")
            if failure
            else plain("works on the emulator", "green")
        )
        out.print(plain(f"  {LANGUAGES[exercise.language]:<10}") + result, soft_wrap=True)
        healthy &= not failure
    return healthy


def _description(machine: Machine) -> list[tuple[str, str]]:
    rows = [("System", f"{machine.system}, Python {machine.python}")]
    if card := machine.card:
        capability = ".".join(map(str, card.compute_capability))
        memory = f"{card.memory_bytes / 2**30:.0f} GiB"
        rows += [
            ("GPU", f"{card.name}, compute capability {capability}, {memory}"),
            ("Driver", f"{card.driver}, for CUDA up to {'.'.join(map(str, card.newest_cuda))}"),
        ]
    else:
        rows.append(("GPU", "none found; kernels run on the emulator, and grades are the same"))
    build = f"for CUDA {machine.torch_cuda}" if machine.torch_cuda else "for the CPU"
    if "torch" in machine.versions:
        rows.append(("PyTorch", f"built {build}"))
    return [*rows, *machine.versions.items()]


def _failure(exercise: ExerciseFolder) -> str:
    """Return why the exercise's solution does not pass here, or "" if it does."""
    try:
        from gpulearn.grading.answers import own_code
        from gpulearn.grading.grader import grade

        verdict = grade(exercise, own_code(exercise, "solution"))
    except Exception as error:  # the grader needs the very libraries that are in doubt
        return f"{type(error).__name__}: {error}"
    if verdict.passed:
        return ""
    reason = verdict.note or "; ".join(finding.message for finding in verdict.findings)
    return reason.removesuffix("\n`gpulearn doctor` checks the installation.") or verdict.status
