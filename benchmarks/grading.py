"""Measures how long grading takes: a first `check`, a later one, and a fork of a warm process.

Run:  python benchmarks/grading.py [COUNT] [--against PATH]

Each cell is the median wall-clock time over a sample of a language's reference solutions, with the
slowest in parentheses. `--against` compares the CPU time of `gpulearn check` with that of another
checkout instead. Both run on this interpreter and its libraries, and each has its own cache.
"""

from __future__ import annotations

import argparse
import compileall
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sampling import add_count_argument, sample

from gpulearn.grading.answers import read_answer
from gpulearn.grading.exercise import LANGUAGES, ExerciseFolder
from gpulearn.grading.grader import grade
from gpulearn.workers import linux
from gpulearn.workers.worker import Worker

ROOT = Path(__file__).resolve().parent.parent
# `python -m gpulearn`, followed by a line that lists the files of the modules that it imported.
LISTING_COMMAND = """
import json, runpy, sys
try:
    runpy.run_module("gpulearn", run_name="__main__")
finally:
    names = [name for name in sys.modules if name.partition(".")[0] == "gpulearn"]
    print(json.dumps([sys.modules[name].__file__ for name in names]))
"""


@dataclass(frozen=True)
class Cost:
    """What one `gpulearn check` used."""

    cpu_seconds: float  # of all its processes
    modules: int  # of gpulearn, in the command's own process


CHECKS = ("first", "later")
Checks = dict[str, Cost]  # of one exercise in one checkout


def write_answer(exercise: ExerciseFolder, scratch: Path) -> Path:
    (answer := scratch / "answer.py").write_text(exercise.code("solution"), encoding="utf-8")
    return answer


def wall_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(exercise: ExerciseFolder, scratch: Path) -> tuple[float, float, float]:
    """Return the seconds of a first check, a later check and a warm fork."""
    answer = write_answer(exercise, scratch)
    command = [sys.executable, "-m", "gpulearn", "check", exercise.id, "--file", str(answer)]

    def check() -> None:
        subprocess.run(command, check=True, capture_output=True)

    def fork() -> None:
        if not grade(exercise, read_answer(answer, exercise.spec.entry)).passed:
            raise RuntimeError(f"the solution of {exercise.id} did not pass")

    return wall_seconds(check), wall_seconds(check), wall_seconds(fork)


def print_times(count: int, scratch: Path) -> None:
    """Print the table of wall-clock times for this checkout."""
    os.environ["GPULEARN_CACHE"] = str(scratch)
    print("| Language | Exercises | First check | Later check | Warm fork |")
    print("|---|--:|--:|--:|--:|")
    for language, name in LANGUAGES.items():
        exercises = sample(language, count)
        with Worker(language):  # starts the fork server, so that the first fork is warm too
            pass
        columns = zip(*(measure(exercise, scratch) for exercise in exercises), strict=True)
        cells = (f"{statistics.median(times):.1f} s ({max(times):.1f})" for times in columns)
        print(f"| {name} | {len(exercises)} | {' | '.join(cells)} |", flush=True)


def descendants_cpu_seconds() -> float:
    """Wait for every child and adopted orphan, and return the CPU time of all so far."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost_of_check(root: Path, cache: Path, exercise: ExerciseFolder, answer: Path) -> Cost:
    """Grade `answer` with the checkout at `root`. Exit unless that checkout's code passes it."""
    command = [sys.executable, "-P", "-c", LISTING_COMMAND, "check", exercise.id]
    command += ["--file", str(answer)]
    environment = os.environ | {"PYTHONPATH": str(root / "src"), "GPULEARN_CACHE": str(cache)}
    before = descendants_cpu_seconds()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    cpu_seconds = descendants_cpu_seconds() - before
    *printed, listing = done.stdout.splitlines() or [""]
    if done.returncode:
        sys.exit("\n".join([f"{exercise.id} did not pass in {root}:", *printed, done.stderr]))
    files = json.loads(listing)
    if foreign := [file for file in files if not Path(file).is_relative_to(root / "src")]:
        sys.exit(f"The check that was meant for {root} imported {foreign[0]}.")
    return Cost(cpu_seconds, len(files))


def comparison_row(name: str, ours: list[Checks], theirs: list[Checks]) -> str:
    """Format the total times and the most modules of some exercises, in both checkouts."""
    cells = [name]
    for kind in CHECKS:
        our, their = (sum(checks[kind].cpu_seconds for checks in side) for side in (ours, theirs))
        cells += [f"{our:.1f} s", f"{their:.1f} s", f"{our / their:.2f}"]
    cells += [str(max(checks["later"].modules for checks in side)) for side in (ours, theirs)]
    return f"| {' | '.join(cells)} |"


def print_comparison(count: int, other: Path, scratch: Path) -> None:
    """Print the CPU times of this checkout and the other, which alternate on each exercise."""
    # A fork server may outlive its command. Adopting it makes its CPU time count.
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    for root in (ROOT, other):  # or a new checkout would pay for its bytecode
        compileall.compile_dir(root / "src", quiet=1)
    print(f"CPU time of all processes, and gpulearn modules imported. Other: {other}.\n")
    print("| Exercise | First check | Other | Ratio | Later check | Other | Ratio ", end="")
    print("| Modules | Other |\n|---|" + "--:|" * 8)
    ours: list[Checks] = []
    theirs: list[Checks] = []
    checkouts = [(ROOT, scratch / "ours", ours), (other, scratch / "theirs", theirs)]
    for exercise in (exercise for language in LANGUAGES for exercise in sample(language, count)):
        answer = write_answer(exercise, scratch)
        ours.append({})
        theirs.append({})
        for kind in CHECKS:
            for root, cache, results in checkouts:
                results[-1][kind] = cost_of_check(root, cache, exercise, answer)
        checkouts.reverse()  # so that neither always runs first
        print(comparison_row(f"`{exercise.id}`", ours[-1:], theirs[-1:]), flush=True)
    print(comparison_row("All (total time, most modules)", ours, theirs))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_count_argument(parser)
    parser.add_argument("--against", type=Path, metavar="PATH", help="the root of another checkout")
    options = parser.parse_args()
    if options.against and not (options.against / "src/gpulearn/__main__.py").is_file():
        parser.error(f"{options.against} is not the root of a checkout: it has no src/gpulearn")
    os.environ.update(GPULEARN_DEVICE="emulator", GPULEARN_PROGRESS="off")
    with tempfile.TemporaryDirectory() as scratch:
        if options.against:
            print_comparison(options.count, options.against.resolve(), Path(scratch))
        else:
            print_times(options.count, Path(scratch))


if __name__ == "__main__":
    main()
