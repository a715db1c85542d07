"""How long grading takes on this machine: a cold command, and each further answer after it.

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
from gpulearn.grading.folder import ExerciseFolder
from gpulearn.grading.grader import grade


def seconds(call: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(folder: ExerciseFolder, scratch: Path) -> str:
    answer = scratch / "answer.py"
    answer.write_text(folder.code("solution"))
    command = [sys.executable, "-m", "gpulearn", "check", folder.id, "--file", str(answer)]

    def check() -> None:
        subprocess.run(command, check=True, capture_output=True)

    def fork() -> None:
        if not grade(folder, read_answer(answer, folder.spec.entry)).passed:
            raise RuntimeError(f"the solution of {folder.id} did not pass")

    first, again, warm = seconds(check, 1), seconds(check), seconds(fork)
    return f"| `{folder.id}` | {first:.1f} s | {again:.1f} s | {warm:.2f} s | {again / warm:.0f}× |"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(GPULEARN_CACHE=scratch, GPULEARN_DEVICE="emulator")
        print("| Exercise | First check | Later check | Warm fork | Gain from the fork |")
        print("|---|--:|--:|--:|--:|")
        for folder in catalogue.exercises():
            print(measure(folder, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
