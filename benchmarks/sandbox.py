"""What one answer costs in the sandbox, beside a plain fork and a cold `gpulearn check`.

Each run grades a text that no cache has seen, as a student's would be. Each cell is a median.

Run:  python benchmarks/sandbox.py [EXERCISE...]
"""

from __future__ import annotations

import functools
import itertools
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
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.grader import grade

EXERCISES = ("pytorch/batch_the_loop", "numba/block_sum", "triton/softmax", "cuda/reduce")
ROUNDS = 3
_numbers = itertools.count(1)


def timed(folder: ExerciseFolder, scratch: Path, way: Callable[[Path], object]) -> float:
    answer = scratch / f"answer{(number := next(_numbers))}.py"
    answer.write_text("\n" * number + folder.code("solution"))  # line numbers reach the PTX
    start = time.perf_counter()
    way(answer)
    return time.perf_counter() - start


def measure(folder: ExerciseFolder, scratch: Path) -> list[float]:
    def check(answer: Path) -> None:
        command = [sys.executable, "-m", "gpulearn", "check", folder.id, "--file", str(answer)]
        subprocess.run(command, check=True, capture_output=True)

    def fork(secret: str, sandboxed: bool, answer: Path) -> None:
        if not grade(folder, read_answer(answer, folder.spec.entry), secret, sandboxed).passed:
            raise RuntimeError(f"the solution of {folder.id} did not pass")

    options = (("", False), ("", True), ("a secret", True))
    forks = [functools.partial(fork, *option) for option in options]
    for way in forks:  # start the fork servers, and measure the reference
        timed(folder, scratch, way)
    rounds = [[timed(folder, scratch, way) for way in (check, *forks)] for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(GPULEARN_CACHE=scratch, TRITON_CACHE_DIR=scratch)
        os.environ.update(GPULEARN_DEVICE="emulator", GPULEARN_PROGRESS="off")
        print("| Exercise | Cold `check` | Plain fork | Sandboxed | With hidden cases |")
        print("|---|--:|--:|--:|--:|")
        for name in sys.argv[1:] or EXERCISES:
            cold, *warm = measure(catalogue.exercise(name), Path(scratch))
            cells = " | ".join(f"{seconds:.2f} s ({seconds / cold:.0%})" for seconds in warm)
            print(f"| {name} | {cold:.1f} s | {cells} |", flush=True)


if __name__ == "__main__":
    main()
