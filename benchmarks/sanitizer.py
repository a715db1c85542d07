"""Every reference kernel on its graded cases, on a real GPU, under Compute Sanitizer's four tools.

Run:  python benchmarks/sanitizer.py [ID...]

It exits with 1 if a tool reports anything, if a result is wrong, or if a tool misses the fault that
each process plants after its exercises. That fault is in memory from the same allocator as the
exercises' arrays, so it also shows that no cache of allocations is hiding an overrun.

An autotuned kernel runs once in each configuration that fits the card. Give the sanitizer only
kernels that the emulator has passed: one that hangs will hang the card.
"""

from __future__ import annotations

import argparse
import math
import os
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

from gpulearn.course import catalogue
from gpulearn.device.detection import chosen_card
from gpulearn.findings import UsageError
from gpulearn.grading import tasks
from gpulearn.grading.answers import own_code
from gpulearn.grading.comparison import compare
from gpulearn.grading.exercise import LANGUAGES, ExerciseFolder
from gpulearn.timing.tools import find_tool, printed_by

# The padding keeps an overrun from landing in the next allocation, where it would look legal.
TOOLS = {"memcheck": ["--padding", "4096"], "racecheck": [], "initcheck": [], "synccheck": []}
# Exercises in one process. Starting one takes seconds, and so does each compile in Triton.
GROUP_SIZES = {"triton": 8, "cuda": 20, "numba": 24}
CLEAN = "clean"

# None of these has a loop or a block's barrier, so none can hang.
PLANTED = r"""
extern "C" __global__ void planted_memcheck(float* x, int n) { x[n] = 1.0f; }

extern "C" __global__ void planted_initcheck(float* x, int n) { x[0] = x[n - 1]; }

extern "C" __global__ void planted_racecheck(float* x, int n)
{
    __shared__ float tile[64];
    tile[threadIdx.x] = n;
    x[threadIdx.x] = tile[63 - threadIdx.x];
}

extern "C" __global__ void planted_synccheck(float* x, int n)
{
    x[threadIdx.x] = 1.0f;
    __syncwarp(1);  // two lanes arrive, and the mask names only the first
    x[threadIdx.x + 2] = x[0];
}
"""
PLANTED_THREADS = {"memcheck": 1, "initcheck": 1, "racecheck": 64, "synccheck": 2}
PLANTED_LENGTH = 100  # floats: well short of the 512 bytes to which the caching allocators round


# In a process under the sanitizer.


def set_up(language: str) -> Callable[[tuple[int, ...], str], Any]:
    """Turn off whatever would hide a fault. Returns the library's way to make an unset array."""
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    warnings.filterwarnings("ignore", message=".*Grid size .* GPU under-utilization")
    import cupy

    cupy.cuda.set_allocator(None)
    if language == "numba":
        from numba import cuda

        return cuda.device_array
    if language == "cuda":
        return cupy.empty
    import torch
    from triton.runtime.autotuner import Autotuner

    def once(call: Callable[[], Any], quantiles: tuple[float, ...]) -> list[float]:
        call()
        return [0.0] * len(quantiles)

    Autotuner.do_bench = staticmethod(once)
    return lambda shape, dtype: torch.empty(shape, dtype=getattr(torch, dtype), device="cuda")


def run_exercise(folder: ExerciseFolder, empty: Callable[..., Any]) -> str:
    """Says what was wrong with the results, or that all were right."""
    spec, on_device = folder.spec, folder.spec.arrays_on == "device"
    tasks.load([asdict(it) for it in own_code(folder, "solution")], spec.entry)
    for number, case in enumerate(cases_of(folder)):
        arguments = case.make(folder.id, number, False)
        given = tasks.hand_over(arguments, folder.language, on_device)
        # initcheck would take uploaded poison for a value. But a harness may copy it elsewhere.
        if on_device and not folder.harness:
            given |= {
                it: empty(arguments[it].shape, arguments[it].dtype.name) for it in case.outputs
            }
        returned = tasks.prepare("answer", given, folder.harness)()
        results = tasks.collect(returned, given, case.outputs)
        for name, values in spec.results_for(case, arguments).items():
            if wrong := compare(name, results.get(name), values, spec):
                return f"wrong on {case}: {wrong.message}"
    return "right"


def run_group(tool: str, folders: list[ExerciseFolder]) -> None:
    empty = set_up(folders[0].language)
    import cupy
    import numpy as np

    for folder in folders:
        started, outcome = time.monotonic(), run_exercise(folder, empty)
        cupy.cuda.runtime.deviceSynchronize()
        print(f"{folder.id}: {outcome} ({time.monotonic() - started:.0f} s)")
    # Last, to show that the tool was still watching.
    array = empty((PLANTED_LENGTH,), "float32")
    address = np.uint64(array.__cuda_array_interface__["data"][0])
    kernel = cupy.RawKernel(PLANTED, f"planted_{tool}")
    kernel((1,), (PLANTED_THREADS[tool],), (address, np.int32(PLANTED_LENGTH)))
    cupy.cuda.runtime.deviceSynchronize()


# In the process that starts them.


def cases_of(folder: ExerciseFolder) -> list[Any]:
    return [*folder.spec.cases, *folder.spec.later_cases]


@dataclass(frozen=True)
class Outcome:
    """What one process printed."""

    tool: str
    folders: list[ExerciseFolder]
    output: str

    @property
    def _reports(self) -> list[str]:
        """The tool's lines start with nine `=`. Those that go on with a report are indented."""
        text = "\n".join(re.findall(r"^={9} ?(.*)", self.output, re.MULTILINE))
        reports = re.findall(r"^\S.*(?:\n .*)*", text, re.MULTILINE)
        return [it for it in reports if not re.match(r"COMPUTE-SANITIZER|\w+ SUMMARY", it)]

    @property
    def caught_the_planted_fault(self) -> bool:
        return any(f"planted_{self.tool}" in it for it in self._reports)

    @property
    def verdict(self) -> str:
        if others := [it for it in self._reports if f"planted_{self.tool}" not in it]:
            return f"**{len(others)} reported**"
        if not all(f"{it.id}: right (" in self.output for it in self.folders):
            return "**failed**"
        return CLEAN if self.caught_the_planted_fault else "**missed the planted fault**"


def sanitize(tool: str, folders: list[ExerciseFolder], seconds: float) -> Outcome:
    words = [find_tool("compute-sanitizer"), "--tool", tool, *TOOLS[tool]]
    # Libraries try calls that may fail, and Triton starts compilers, which need no watching.
    words += ["--report-api-errors", "no", "--target-processes", "application-only"]
    # By default it gives up if the imports take 10 s, and the process then never ends.
    words += ["--launch-timeout", str(math.ceil(seconds))]
    words += ["--destroy-on-device-error", "kernel"]  # so that the process can end in good order
    words += ["--show-backtrace", "device", sys.executable, __file__, "--inside", tool]
    started = time.monotonic()
    try:
        output = printed_by([*words, *(it.id for it in folders)], seconds)
    except subprocess.TimeoutExpired as error:
        output = f"Stopped after {seconds:g} s.\n{(error.output or b'').decode(errors='replace')}"
    done = ", ".join(map(" ".join, re.findall(r"^(\S+): right (.*)", output, re.MULTILINE)))
    sys.stderr.write(f"{tool} took {time.monotonic() - started:.0f} s: {done}\n")
    return Outcome(tool, folders, output)


def plan(folders: list[ExerciseFolder]) -> list[tuple[str, list[ExerciseFolder]]]:
    """The slowest language first. Each tool starts elsewhere in a group, to share its compiles."""
    jobs = []
    for language, size in GROUP_SIZES.items():
        alike = [it for it in folders if it.language == language]
        count = -(-len(alike) // size)
        for group in (alike[first::count] for first in range(count)):
            for number, tool in enumerate(TOOLS):
                start = number * len(group) // len(TOOLS)
                jobs.append((tool, group[start:] + group[:start]))
    return jobs


def sanitize_all(folders: list[ExerciseFolder], jobs: int, seconds: float) -> list[Outcome]:
    """A group that is not clean runs again one by one, so that each report has an owner."""
    with ThreadPoolExecutor(jobs) as pool:
        groups = list(pool.map(lambda job: sanitize(*job, seconds), plan(folders)))
        doubtful = [it for it in groups if it.verdict != CLEAN and len(it.folders) > 1]
        singles = [(it.tool, [folder]) for it in doubtful for folder in it.folders]
        return groups + list(pool.map(lambda job: sanitize(*job, seconds), singles))


def show(folders: list[ExerciseFolder], outcomes: list[Outcome]) -> bool:
    """Print the table and the total, and say whether all was well."""
    verdicts = {(folder.id, it.tool): it.verdict for it in outcomes for folder in it.folders}
    print(
        f"| Exercise | Language | Cases | {' | '.join(TOOLS)} |\n|---|---|--:|{'---|' * len(TOOLS)}"
    )
    for folder in folders:
        cells = [f"`{folder.id}`", LANGUAGES[folder.language], str(len(cases_of(folder)))]
        print(f"| {' | '.join(cells + [verdicts[folder.id, tool] for tool in TOOLS])} |")
    clean = sum(all(verdicts[it.id, tool] == CLEAN for tool in TOOLS) for it in folders)
    cases = sum(len(cases_of(it)) for it in folders)
    caught = sum(it.caught_the_planted_fault for it in outcomes)
    print(f"\n{clean} of {len(folders)} exercises are clean under every tool, on {cases} cases.")
    print(f"The tools caught {caught} of {len(outcomes)} planted faults, one in each process.")
    failures = [it for it in outcomes if it.verdict != CLEAN]
    for it in failures:
        print(f"\n{it.tool} on {', '.join(folder.id for folder in it.folders)}:")
        print("\n".join(it.output.splitlines()[:30]))
    return not failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exercises", nargs="*", metavar="ID", help="by default, all with kernels")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), metavar="N")
    parser.add_argument("--seconds", type=float, default=300, help="the limit for one process")
    parser.add_argument("--inside", choices=TOOLS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    try:
        named = [catalogue.exercise(it) for it in dict.fromkeys(options.exercises)]
        if options.inside:
            return run_group(options.inside, named)
        if others := [it.id for it in named if it.language not in GROUP_SIZES]:
            raise UsageError(f"{others[0]} launches no kernel of its own.")
        if options.jobs < 1:
            raise UsageError("--jobs must be 1 or more.")
        if (card := chosen_card()) is None:
            raise UsageError("This needs a GPU.")
        version = printed_by([find_tool("compute-sanitizer"), "--version"], 60).splitlines()[-1]
    except UsageError as error:
        parser.error(str(error))
    folders = named or [it for it in catalogue.exercises() if it.language in GROUP_SIZES]
    os.environ["OMP_NUM_THREADS"] = "1"  # there is a process for each core already
    started = time.monotonic()
    outcomes = sanitize_all(folders, options.jobs, options.seconds)
    print(f"{card.name}. Compute Sanitizer {version}. {time.monotonic() - started:.0f} s.\n")
    sys.exit(0 if show(folders, outcomes) else 1)


if __name__ == "__main__":
    main()
