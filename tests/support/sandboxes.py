"""Small answers that try one thing, for showing what the sandbox stops."""

import textwrap
import time

import psutil
import pytest

from gpulearn.course import catalogue
from gpulearn.grading.grader import grade
from gpulearn.workers import sandbox
from gpulearn.workers.code import Chunk

ADD = "cuda/vector_add"
IMPORTS = "import ctypes, mmap, os, pathlib, signal, socket, subprocess, sys, threading, time\n"
needs_sandbox = pytest.mark.skipif(bool(sandbox.obstacle()), reason=sandbox.obstacle())
BOTH_WAYS = pytest.mark.parametrize("sandboxed", [False, True], ids=["plain", "sandboxed"])


def verdict_on(text, exercise=ADD, **options):
    return grade(catalogue.exercise(exercise), (Chunk("answer.py", text),), **options)


def trying(statements):
    """It stops at the first case, so nothing need be compiled."""
    body = textwrap.indent(textwrap.dedent(statements), "    ")
    return f"{IMPORTS}def cuda_add(a, b, out):\n{body}\n    sys.exit('got through')\n"


def attempt(statements, sandboxed=True):
    return verdict_on(trying(statements), sandboxed=sandboxed)


def got_through(verdict):
    assert verdict.status == "failed", verdict.note
    return "got through" in verdict.findings[0].message


def marked(mark):
    """The processes that have this among their arguments."""
    everything = psutil.process_iter(["cmdline"])
    return [process for process in everything if mark in (process.info["cmdline"] or ())]


def soon(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return value
