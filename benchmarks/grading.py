"""How long grading takes on this machine: a cold command, and each further answer after it.

Each cell is the median over a language's exercises, and then the slowest.

Run:  python benchmarks/grading.py
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from gpulearn.course import catalogue
from gpulearn.grading.answers import read_answer
from gpulearn.grading.exercise import LANGUAGES, ExerciseFolder
from gpulearn.grading.grader import grade
from gpulearn.workers.worker import Worker


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(folder: ExerciseFolder, scratch: Path) -> tuple[float, float, float]:
    answer = scratch / "answer.py"
    answer.write_text(folder.code("solution"))
    command = [sys.executable, "-m", "gpulearn", "check", folder.id, "--file", str(answer)]

    def check() -> None:
        subprocess.run(command, check=True, capture_output=True)

    def fork() -> None:
        if not grade(folder, read_answer(answer, folder.spec.entry)).passed:
            raise RuntimeError(f"the solution of {folder.id} did not pass")

    return seconds(check), seconds(check), seconds(fork)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(GPULEARN_CACHE=scratch, GPULEARN_DEVICE="emulator")
        print("| Language | Exercises | First check | Later check | Warm fork |")
        print("|---|--:|--:|--:|--:|")
        for language, name in LANGUAGES.items():
            folders = [it for it in catalogue.exercises() if it.language == language]
            with Worker(language):  # so that the first fork finds its parent warm
                pass
            columns = zip(*(measure(folder, Path(scratch)) for folder in folders), strict=True)
            cells = (f"{statistics.median(it):.1f} s ({max(it):.1f})" for it in columns)
            print(f"| {name} | {len(folders)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
