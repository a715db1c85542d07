"""Measures the memory and CPU time that Gradescope's entry point takes for one right submission.

    python benchmarks/autograder.py ID... [--prefix FOLDER]

`--prefix` is where the zip's setup.sh has installed gpulearn. Memory is the peak, sampled 5 times
a second, of all the processes' anonymous pages, with shared ones counted once. The libraries' own
files come on top, but a container can drop those and read them again.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import tempfile
import time
import zipfile
from pathlib import Path

import psutil

from gpulearn.classroom.lms.autograders import gradescope
from gpulearn.classroom.lms.autograders.package import Options
from gpulearn.course import catalogue


def anonymous_bytes(process: psutil.Process) -> int:
    text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return sum(map(int, re.findall(r"^Pss_(?:Anon|Shmem):\s+(\d+)", text, re.MULTILINE))) << 10


def measure(root: Path, ids: list[str], prefix: str) -> None:
    (root / "a.toml").write_text(f'title = "T"\nsecret = "s"\nexercises = {json.dumps(ids)}')
    gradescope.build(root / "a.toml", root / "a.zip", Options(sandboxed=False, seconds=2400))
    zipfile.ZipFile(root / "a.zip").extractall(root / "source")
    script = (root / "source/run_autograder").rename(root / "run_autograder")
    (root / "submission").mkdir()
    for number, name in enumerate(ids):
        (root / f"submission/a{number}.py").write_text(catalogue.exercise(name).code("solution"))
    grader = psutil.Popen(["bash", script], env={**os.environ, "GPULEARN_PREFIX": prefix})
    peak, seconds = 0, 0.0
    while grader.poll() is None:
        with contextlib.suppress(psutil.Error, OSError):
            family = [grader, *grader.children(recursive=True)]
            peak = max(peak, sum(map(anonymous_bytes, family)))
            seconds = max(seconds, sum(sum(process.cpu_times()[:4]) for process in family))
        time.sleep(0.2)
    if grader.returncode:
        raise subprocess.CalledProcessError(grader.returncode, script)
    score = json.loads((root / "results/results.json").read_text())["score"]
    print(f"score {score:g} of {10 * len(ids)}, {peak >> 20} MiB, {seconds:.0f} s of CPU time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="+", metavar="ID")
    parser.add_argument("--prefix", default="/opt/gpulearn")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), given.ids, given.prefix)
