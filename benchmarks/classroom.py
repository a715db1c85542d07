"""Grades a generated class, checks every grade, and measures the time and the memory.

Run:  PYTHONPATH=tests python benchmarks/classroom.py [local] [dask] [OPTIONS]

local   a tenth of the class and then all of it, beside a cold `gpulearn check` of such answers.
        Each is killed halfway and resumed, and its time includes starting twice
dask    the class on two Dask workers over TLS, one of them killed halfway

The class has groups, extensions, existing grades and variants. It is laid out for each platform in
turn, and every grade, upload cell and feedback file is checked. The first platform's run is timed.
The second has the same answers, and reuses their verdicts.
"""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from support import generated_class as generated
from support.clusters import dask_cluster, started, tls_settings, verdicts_in, wait_until
from support.generated_class import GeneratedClass

WORKERS, COLD_CHECKS = 2, 5


def cold_check(folder: Path) -> float:
    """Return the mean time over the exercises, with the reference's counts already cached."""
    times = []
    for exercise in generated.EXERCISES:
        each = []
        for number in range(COLD_CHECKS + 1):
            rng = random.Random(number)
            is_right = rng.random() < 0.6
            code, _ = generated.known_answer(exercise, rng, is_right=is_right, number=1000 + number)
            (file := folder / "answer.py").write_text(code)
            began = time.perf_counter()
            started("gpulearn", "check", exercise, "--file", file).communicate()
            each.append(time.perf_counter() - began)
        times.append(statistics.median(each[1:]))
    return statistics.mean(times)


def watched(
    run: subprocess.Popen[str], out: Path, kill_at: float = math.inf
) -> tuple[float, float]:
    """Return the peak memory in MiB of the main process, and of all the processes together."""
    main, own, together = psutil.Process(run.pid), 0, 0
    while run.poll() is None:
        with contextlib.suppress(psutil.Error):
            own = max(own, main.memory_info().rss)
            family = [main, *main.children(recursive=True)]
            together = max(together, sum(process.memory_full_info().pss for process in family))
        if verdicts_in(out) >= kill_at:
            run.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            run.wait(2)
    return own / 2**20, together / 2**20


def make_class(folder: Path, students: int, platform: str, has_groups: bool) -> GeneratedClass:
    stories = generated.random_stories(students, has_groups=has_groups)
    return GeneratedClass(folder / f"{platform}-{students}", platform, stories, is_unique=True)


def half_of_the_answers(course: GeneratedClass) -> float:
    return len(course.teams) * len(course.exercises) / 2


def checked(run: subprocess.Popen[str], out: Path, course: GeneratedClass) -> str:
    """Wait for the run, and exit unless everything that it wrote is as expected."""
    said = run.communicate()[0]
    if run.returncode or (surprises := course.surprises(out)):
        sys.exit(said if run.returncode else "\n".join(surprises))
    statuses = Counter(member.status for member in course.members)
    sent = sum(member.is_sent for member in course.members)
    return (
        f"all {len(course.members)} grades and their cells as expected on {course.platform} "
        f"({', '.join(f'{count} {status}' for status, count in statuses.items())}; {sent} sent)"
    )


def local(folder: Path, students: int, has_groups: bool) -> None:
    cold = cold_check(folder)
    print(f"A cold check: {cold:.2f} s\n")
    print("| Students | Answers | Time | A worker's time for each | Of a cold check ", end="")
    print("| Main process | All processes |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for size in (students // 10, students):
        course = make_class(folder, size, "canvas", has_groups)
        arguments = course.command(out := course.folder / "out", "--jobs", WORKERS)
        began = time.perf_counter()
        first = watched(started("gpulearn", *arguments), out, half_of_the_answers(course))
        second = watched(run := started("gpulearn", *arguments), out)
        seconds, answers = time.perf_counter() - began, verdicts_in(out)
        said = checked(run, out, course)
        each, (own, together) = seconds * WORKERS / answers, map(max, first, second)
        print(
            f"| {size} | {answers} | {seconds:.0f} s | {each:.2f} s | {each / cold:.2f} "
            f"| {own:,.0f} MiB | {together:,.0f} MiB |",
            flush=True,
        )
    print(f"\nKilled halfway and resumed: {said}")
    course = make_class(folder, students, "moodle", has_groups)
    shutil.copytree(out / ".gpulearn/verdicts", course.folder / "out/.gpulearn/verdicts")
    run = started("gpulearn", *course.command(course.folder / "out", "--jobs", WORKERS))
    print(f"The same answers: {checked(run, course.folder / 'out', course)}", flush=True)


def dask(folder: Path, students: int, has_groups: bool) -> None:
    course = make_class(folder, students, "canvas", has_groups)
    out, settings = course.folder / "on_dask", tls_settings(folder / "tls")
    with dask_cluster(folder, WORKERS, settings) as (address, workers):
        run = started("gpulearn", *course.command(out, "--scheduler", address), variables=settings)
        wait_until(lambda: verdicts_in(out) >= half_of_the_answers(course), run)
        workers[0].kill()
        print(f"On Dask, with a worker killed halfway: {checked(run, out, course)}", flush=True)
    if (on_local := course.folder / "out/grades.csv").exists():
        if on_local.read_bytes() != (out / "grades.csv").read_bytes():
            sys.exit("The local workers and Dask's wrote different grades.csv files.")
        print("The local workers and Dask's wrote the same grades.csv.")


def main() -> None:
    parts = {part.__name__: part for part in (local, dask)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--students", type=int, default=300)
    parser.add_argument("--no-groups", action="store_true", help="every student works alone")
    options = parser.parse_args()
    if options.students < 10 or set(options.parts) - set(parts):
        parser.error(f"the parts are {', '.join(parts)}, and the class needs 10 students")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"GPULEARN_CACHE": f"{scratch}/cache"}
        os.environ.pop("GPULEARN_TIME_LIMIT", None)
        for name in options.parts or parts:
            parts[name](Path(scratch), options.students, not options.no_groups)


if __name__ == "__main__":
    main()
