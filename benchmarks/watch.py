"""Measures the time from a save to its verdict under `gpulearn watch`, beside a cold `check`.

The sample is spaced evenly through each language's exercises, in the order of the course. Each
answer is the reference solution with its kernels renamed, so that no compiler's cache has it, and
it passes, so that every case is run. Both commands grade the same file, each with a cache of its
own that already holds the reference's counts, as it does after a learner's first try.

Run:  python benchmarks/watch.py [COUNT]
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from sampling import add_count_argument, sample

from gpulearn.grading.exercise import LANGUAGES, ExerciseFolder
from gpulearn.storage import write_atomically
from gpulearn.workspace.files import Workspace

COMMAND = [sys.executable, "-m", "gpulearn"]
KERNEL = re.compile(
    r"^@(?:cuda|triton)\.jit.*\ndef (\w+)|__global__\s+void\s+(?:__\w+\(.*?\)\s*)?(\w+)",
    re.MULTILINE,
)


def new_answer(folder: ExerciseFolder) -> str:
    """Return the solution with its kernels renamed, so that no cache holds it."""
    text, suffix, entry = folder.code("solution"), uuid.uuid4().hex[:8], folder.spec.entry
    kernels = {"".join(groups) for groups in KERNEL.findall(text)}
    if not kernels and folder.language != "pytorch":
        raise RuntimeError(f"found no kernel to rename in {folder.id}")
    for name in kernels:
        text = re.sub(rf"\b{name}\b", f"{name}_{suffix}", text)
    return f"{text}\n{entry} = {entry}_{suffix}\n" if entry in kernels else text


def environment(cache: Path) -> dict[str, str]:
    caches = {"GPULEARN_CACHE": str(cache), "TRITON_CACHE_DIR": str(cache / "triton-own")}
    return {**os.environ, **caches, "GPULEARN_DEVICE": "emulator"}


def wait_for(watcher: subprocess.Popen[str], start: str) -> str:
    """Return the watcher's next line that begins with `start`."""
    assert watcher.stdout is not None
    for line in watcher.stdout:
        if line.startswith(start):
            return line.strip()
    raise RuntimeError("`gpulearn watch` ended")


def measure(
    folder: ExerciseFolder, watcher: subprocess.Popen[str], workspace: Workspace, scratch: Path
) -> tuple[float, float]:
    """Return the seconds to a verdict under `watch`, and those of a cold `check`."""
    path = workspace.answer(folder)
    write_atomically(path, path.read_text() + "# A first look, which is not timed.\n")
    wait_for(watcher, f"{folder.id}: ")
    wait_for(watcher, "Watching")

    answer, start = new_answer(folder), time.perf_counter()
    write_atomically(path, answer)
    verdict = wait_for(watcher, f"{folder.id}: ")
    watched = time.perf_counter() - start
    if not verdict.endswith(": passed"):
        raise RuntimeError(verdict)
    wait_for(watcher, "Watching")  # so that it is idle while the other is timed

    shutil.copytree(scratch / "warm/reference", scratch / "cold/reference", dirs_exist_ok=True)
    start = time.perf_counter()
    subprocess.run(
        [*COMMAND, "check", folder.id],
        cwd=workspace.root,
        env=environment(scratch / "cold"),
        check=True,
        capture_output=True,
    )
    return watched, time.perf_counter() - start


def row(name: str, times: list[tuple[float, float]]) -> str:
    watched, cold = map(statistics.median, zip(*times, strict=True))
    slowest = max(watched_seconds for watched_seconds, _ in times)
    cells = f"{watched:.2f} s", f"{slowest:.2f} s", f"{cold:.2f} s", f"{watched / cold:.2f}"
    return f"| {name} | {len(times)} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_count_argument(parser)
    count = parser.parse_args().count
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in LANGUAGES.values()}
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        (workspace := Workspace(scratch / "course")).update()
        with subprocess.Popen(
            [*COMMAND, "watch"],
            cwd=workspace.root,
            env=environment(scratch / "warm"),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        ) as watcher:
            try:
                wait_for(watcher, "Watching")
                for language, name in LANGUAGES.items():
                    for folder in sample(language, count):
                        times[name].append(pair := measure(folder, watcher, workspace, scratch))
                        print(f"{folder.id:32}{pair[0]:6.2f} s{pair[1]:7.2f} s", flush=True)
            finally:
                watcher.terminate()
    print("\n| Language | Exercises | `watch`, median | Slowest | Cold `check`, median | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    times["All"] = [pair for pairs in times.values() for pair in pairs]
    for name, pairs in times.items():
        print(row(name, pairs))


if __name__ == "__main__":
    main()
