"""Bounds the grader's own process while it emulates and assembles what an answer has sent.

Counted work is the limit that answers meet. These are backstops, for input that costs far more
than it counts, and reaching one is our fault.
"""

from __future__ import annotations

import contextlib
import resource
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence

import psutil

from gpulearn.ptx import ptxas
from gpulearn.workers import WorkerFaultError
from gpulearn.workers.sandbox.bubblewrap import tool_command
from gpulearn.workers.sandbox.seccomp import KILLING_SIGNALS

MORE_MEMORY = 4 << 30
CPU_SECONDS = 900.0
TOOL_SECONDS = 600.0
_TOO_LONG = "the answer's kernels took the grader too long to examine"


class _Abandon(BaseException):
    """Ends grading. It is no `Exception`, which the emulator would report and carry on from."""


def _on_cpu_limit(*signal_and_frame: object) -> None:
    raise _Abandon(_TOO_LONG)


@contextlib.contextmanager
def _tools_in_a_sandbox() -> Iterator[None]:
    spent = 0.0

    def run(words: Sequence[str], folder: str) -> subprocess.CompletedProcess[bytes]:
        nonlocal spent
        # Callers do without a tool that fails. Here, that would let the machine change a verdict.
        if spent > TOOL_SECONDS:
            raise _Abandon(_TOO_LONG)
        started = time.monotonic()
        try:
            done = ptxas.run_plainly(tool_command(words, folder), "/", {})
        except (OSError, subprocess.TimeoutExpired) as error:
            raise _Abandon(f"{words[0]} did not run to its end ({type(error).__name__})") from None
        spent += time.monotonic() - started
        is_killed = done.returncode < 0 or done.returncode - 128 in KILLING_SIGNALS
        if is_killed or done.stderr.startswith(b"bwrap:"):
            raise _Abandon(f"{words[0]} was killed, or its sandbox did not start")
        return done

    token = ptxas.run_tool.set(run)
    try:
        yield
    finally:
        ptxas.run_tool.reset(token)


@contextlib.contextmanager
def _whole_process_limited() -> Iterator[None]:
    before = resource.getrlimit(resource.RLIMIT_DATA)
    wanted = psutil.Process().memory_info().data + MORE_MEMORY
    limit = wanted if before[0] == resource.RLIM_INFINITY else min(wanted, before[0])
    resource.setrlimit(resource.RLIMIT_DATA, (limit, before[1]))
    handler = signal.signal(signal.SIGPROF, _on_cpu_limit)
    timer = signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, *timer)
        signal.signal(signal.SIGPROF, handler or signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_DATA, before)


@contextlib.contextmanager
def limit_grader() -> Iterator[None]:
    """Run NVIDIA's tools in a sandbox and, in the main thread, limit memory and CPU time."""
    is_main = threading.current_thread() is threading.main_thread()
    try:
        with (
            _tools_in_a_sandbox(),
            _whole_process_limited() if is_main else contextlib.nullcontext(),
        ):
            yield
    except _Abandon as error:
        raise WorkerFaultError(str(error)) from None
