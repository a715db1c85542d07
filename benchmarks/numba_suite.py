"""Counts the tests that ship inside numba-cuda and pass on the emulator, unmodified.

Run:  python benchmarks/numba_suite.py [--logs DIR] [MODULE ...]

Each module of `numba.cuda.tests.cudapy` goes through `gpulearn run -m unittest`. The verdicts are
unittest's own: gpulearn's findings do not count, because many of these kernels have real races.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

PACKAGE = "numba.cuda.tests.cudapy"
LIMIT_SECONDS = 1800
NOT_THE_LANGUAGE = {
    "test_caching": "Numba's disk cache",
    "test_debuginfo": "debug information",
    "test_debuginfo_types": "debug information",
    "test_lineinfo": "debug information",
    "test_inspect": "listings of LLVM IR, PTX and SASS",
    "test_ipc": "memory shared between processes",
    "test_multigpu": "several GPUs",
    "test_multiprocessing": "the driver after a fork",
}


def modules() -> list[str]:
    files = importlib.metadata.files("numba-cuda") or ()
    return sorted(file.stem for file in files if file.match("tests/cudapy/test_*.py"))


def run(module: str) -> str:
    """Run a module and return its log. It gets its own folder, as some tests leave files."""
    command = [sys.executable, "-m", "gpulearn", "run", "-m", "unittest", f"{PACKAGE}.{module}"]
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(command, capture_output=True, cwd=folder, timeout=LIMIT_SECONDS)
        except subprocess.TimeoutExpired as expired:
            return (expired.stderr or b"").decode(errors="replace")
    return (done.stderr + done.stdout).decode(errors="replace")


def size(module: str) -> int:
    """Count a module's tests without running them."""
    code = (
        "from gpulearn.frontends.import_hooks import install; install(); import unittest; "
        f"print(unittest.defaultTestLoader.loadTestsFromName('{PACKAGE}.{module}').countTestCases())"
    )
    return int(subprocess.check_output([sys.executable, "-c", code]).split()[-1])


def count(module: str, log: str) -> Counter[str]:
    """Count the passed, failed and skipped tests in a log.

    A test fails once, however many of its subtests do. A run that crashes fails all its tests.
    """
    ends = re.findall(r"^Ran (\d+) tests? in \S+\n\n(?:OK|FAILED|NO TESTS RAN)(.*)", log, re.M)
    if not ends or "unittest.loader._FailedTest" in log or "ERROR: setUpClass" in log:
        return Counter(failed=size(module))
    ran, details = ends[-1]
    failed = len(set(re.findall(r"^(?:FAIL|ERROR|UNEXPECTED SUCCESS): \w+ \((\S+)\)", log, re.M)))
    skipped = sum(map(int, re.findall(r"(?:skipped|expected failures)=(\d+)", details)))
    skipped = min(skipped, int(ran) - failed)  # unittest counts each skipped subtest too
    return Counter(passed=int(ran) - failed - skipped, failed=failed, skipped=skipped)


def row(name: str, counts: Counter[str], note: str = "") -> str:
    return f"| {name} | {counts['passed']} | {counts['failed']} | {counts['skipped']} | {note} |"


def total(name: str, results: list[Counter[str]]) -> str:
    counts: Counter[str] = sum(results, Counter())
    share = counts["passed"] / max(1, counts["passed"] + counts["failed"])
    return row(f"**{name}**", counts, f"{share:.1%} of those not skipped")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("modules", nargs="*", metavar="MODULE", help="such as test_atomics")
    parser.add_argument("--logs", type=Path, help="keep each log here, and reuse those it holds")
    options = parser.parse_args()
    if unknown := set(options.modules) - set(modules()):
        parser.error(f"{PACKAGE} has no {', '.join(sorted(unknown))}")
    print(f"numba-cuda {importlib.metadata.version('numba-cuda')}\n")
    print("| Module | Passed | Failed | Skipped | Note |\n|---|--:|--:|--:|---|")
    results = {}
    for module in options.modules or modules():
        log_file = options.logs and options.logs / f"{module}.log"
        log = log_file.read_text() if log_file and log_file.exists() else run(module)
        if log_file:
            log_file.parent.mkdir(parents=True, exist_ok=True)
            log_file.write_text(log)
        results[module] = count(module, log)
        note = f"not the language: {NOT_THE_LANGUAGE[module]}" if module in NOT_THE_LANGUAGE else ""
        print(row(f"`{module}`", results[module], note), flush=True)
    print(total("All", list(results.values())))
    language = [counts for module, counts in results.items() if module not in NOT_THE_LANGUAGE]
    print(total("Kernel language", language))


if __name__ == "__main__":
    main()
