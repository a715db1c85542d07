"""How `benchmarks/sanitizer.py` reads the tool's output. Nothing but proof counts as clean."""

import importlib

import pytest
from support.commands import python

from gpulearn.course import catalogue

BENCHMARKS = catalogue.CONTENT / "benchmarks"
START = "========= COMPUTE-SANITIZER\n"
RIGHT = "cuda/reduce: right (1 s)\n"
RACE = """\
========= Error: Race reported between Write access at NAME+0xe0
=========     and Read access at NAME+0xf0 [256 hazards]
=========\x20
"""
PLANTED, REAL = (RACE.replace("NAME", name) for name in ("planted_racecheck", "reduce"))
END = "========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)\n"


@pytest.fixture
def sanitizer(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("sanitizer")


@pytest.mark.parametrize(
    ("output", "verdict"),
    [
        (RIGHT + PLANTED, "clean"),
        (REAL + RIGHT + PLANTED, "**1 reported**"),
        (RIGHT, "**missed the planted fault**"),
        ("cuda/reduce: wrong on x[1]: out[0] is nan (1 s)\n" + PLANTED, "**failed**"),
        ("Traceback (most recent call last):\n", "**failed**"),
    ],
)
def test_only_right_results_and_the_planted_fault_alone_are_clean(sanitizer, output, verdict):
    folders = [catalogue.exercise("cuda/reduce")]
    outcome = sanitizer.Outcome("racecheck", folders, START + output + END)
    assert outcome.verdict == verdict
    assert sanitizer.show(folders, [outcome, *others(sanitizer, folders)]) == (verdict == "clean")


def others(sanitizer, folders):
    for tool in sanitizer.TOOLS.keys() - {"racecheck"}:
        yield sanitizer.Outcome(tool, folders, RIGHT + RACE.replace("NAME", f"planted_{tool}"))


def test_every_exercise_with_kernels_meets_every_tool_once(sanitizer):
    folders = [folder for folder in catalogue.exercises() if folder.language != "pytorch"]
    pairs = [(tool, folder.id) for tool, group in sanitizer.plan(folders) for folder in group]
    assert sorted(pairs) == sorted(
        (tool, folder.id) for tool in sanitizer.TOOLS for folder in folders
    )


@pytest.mark.parametrize(
    ("name", "reason"),
    [("cuda/reduce", "needs a GPU"), ("pytorch/stop_syncing", "no kernel"), ("x", "no exercise")],
)
def test_it_says_why_it_cannot_run(name, reason):
    done = python(BENCHMARKS / "sanitizer.py", name)
    assert done.returncode == 2 and reason in done.stderr
