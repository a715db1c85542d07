"""Where a sandbox starts, what it says where it cannot, and that honest answers notice nothing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.answers import solution
from support.commands import python
from support.sandboxes import ADD, needs_sandbox, trying, verdict_on

from gpulearn.course import catalogue
from gpulearn.findings import UsageError
from gpulearn.workers import sandbox
from gpulearn.workers.sandbox import bubblewrap, seccomp

TESTS = catalogue.CONTENT / "tests"


@pytest.fixture
def on_the_path(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    sandbox.obstacle.cache_clear()
    yield tmp_path
    sandbox.obstacle.cache_clear()


def test_without_bubblewrap_grading_is_refused(on_the_path):
    assert "apt install bubblewrap" in sandbox.obstacle()
    with pytest.raises(UsageError, match="bubblewrap is not installed"):
        verdict_on(solution(ADD), sandboxed=True)


def test_without_user_namespaces_the_cause_and_the_fix_are_given(on_the_path):
    said = "bwrap: setting up uid map: Permission denied"
    (on_the_path / "bwrap").write_text(f"#!/bin/sh\necho '{said}' >&2\nexit 1\n")
    (on_the_path / "bwrap").chmod(0o755)
    assert said in sandbox.obstacle() and "Ubuntu 24.04" in sandbox.obstacle()


@pytest.mark.parametrize("problem", ["missing", "old"])
def test_without_a_full_seccomp_filter_grading_is_refused(problem, on_the_path, monkeypatch):
    if problem == "missing":
        monkeypatch.setitem(sys.modules, "pyseccomp", None)
    else:
        monkeypatch.setattr(seccomp, "_ABSENT_CALLS", ("a_call_of_a_later_kernel",))
    seccomp.compile_filter.cache_clear()
    with pytest.raises(UsageError, match="apt install libseccomp2"):
        verdict_on(solution(ADD), sandboxed=True)


@needs_sandbox
def test_an_exercise_among_the_libraries_is_refused(monkeypatch):
    monkeypatch.setattr(bubblewrap, "_SYSTEM", (*bubblewrap._SYSTEM, catalogue.SOLUTIONS))
    assert not sandbox.is_visible(catalogue.exercise(ADD).path)  # the course's own are covered
    monkeypatch.setattr(bubblewrap, "_hidden", list)
    with pytest.raises(UsageError, match="among the libraries"):
        verdict_on(solution(ADD), sandboxed=True)


@needs_sandbox
@pytest.mark.slow
@pytest.mark.parametrize(
    "exercise",
    ["cuda/occupancy", "scale/transformer_block", "scale/ring_all_reduce"],
)
def test_a_verdict_is_the_same_in_the_sandbox(exercise):
    verdict = verdict_on(solution(exercise), exercise, sandboxed=True)
    assert verdict.passed and verdict == verdict_on(solution(exercise), exercise)


def grading_script(statements):
    return (
        "from support.sandboxes import verdict_on\n"
        f"assert verdict_on({solution(ADD)!r}, sandboxed=True).passed\n"
        f"for on in (False, True): print(verdict_on({trying(statements)!r}, sandboxed=on).output)"
    )


@needs_sandbox
@pytest.mark.slow
def test_the_solutions_in_a_wheel_are_hidden(tmp_path):
    package = tmp_path / "site-packages" / "gpulearn"
    shutil.copytree(bubblewrap.PACKAGE, package)
    shutil.copytree(catalogue.exercise(ADD).path, package / "content" / "solutions" / ADD)
    script = grading_script(f"print(os.listdir({str(package / 'content')!r}))")
    done = python("-c", script, cwd=TESTS, PYTHONPATH=str(package.parent))
    assert done.stdout.split() == ["['solutions']", "[]"], done.stderr


def as_an_ordinary_user(*command):
    """In a view of the machine where the folders above Python and the checkout are open."""
    needed = {Path(sys.base_prefix), Path(sys.prefix), catalogue.CONTENT}
    words = ["bwrap", "--dev-bind", "/", "/"]
    for path in sorted(needed):
        if closed := [parent for parent in path.parents if not parent.stat().st_mode & 0o001]:
            words += ["--tmpfs", closed[-1]] * (closed[-1] not in words)
            words += [word for parent in path.parents[-2::-1] for word in ("--dir", parent)]
            words += ["--ro-bind", path, path]
    user = ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups"]
    return [*words, *user, "env", "-u", "GPULEARN_CACHE", "HOME=/nonexistent", *command]


@needs_sandbox
@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="all the other tests run as an ordinary user")
def test_a_grader_that_is_not_root():
    script = grading_script(f"print(os.path.exists({__file__!r}))")
    command = as_an_ordinary_user(sys.executable, "-c", script)
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True, timeout=600)
    assert done.stdout.split() == ["True", "False"], done.stderr
