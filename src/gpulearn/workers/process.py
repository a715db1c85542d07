"""Forks a process, captures what it writes, measures it and ends it.

Time is measured so that a busy machine changes nothing. Code that computes uses CPU time. Code
that sleeps or waits uses idle time, which passes only while none of its threads wants a core.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from gpulearn.findings import Finding, Kind, Location
from gpulearn.workers import linux
from gpulearn.workers.code import Code

MAX_OUTPUT_BYTES = 16 << 10
MAX_STACK_BYTES = 64 << 10
PROC = Path("/proc")
_CLOCK_TICK = 1 / os.sysconf("SC_CLK_TCK")

Work = Callable[[str], None]  # what a child runs, given the folder to work in


class Usage(NamedTuple):
    """A process's CPU time, and whether a thread is running, or waiting for a core or the disk."""

    cpu_seconds: float
    is_busy: bool


class Process:
    """A fork of this process that runs `main`. Its subclasses are the isolation strategies."""

    poll_seconds: float | None = None  # how often its supervisor must call `enforce_limits`
    is_over_memory = False

    def __init__(self, main: Callable[[], None]) -> None:
        sys.stdout.flush()
        if (pid := os.fork()) == 0:
            try:
                main()
            finally:
                os._exit(1)
        self.pid, self._is_reaped = pid, False
        self.exit_status: int | None = None  # set by `end`; negative for a signal

    @property
    def is_alive(self) -> bool:
        """Whether it has not exited. Asking does not reap it."""
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return not self._is_reaped and os.waitid(os.P_PID, self.pid, flags) is None

    def usage(self) -> Usage | None:
        """Return what it has used, or None once it has died."""
        return self._measure() if self.is_alive else None

    def enforce_limits(self) -> None:
        """End it if it is over a limit that the kernel does not enforce."""

    def request_stack(self) -> None:
        """Have it write its Python stack."""
        self.send_signal(signal.SIGUSR1)

    def send_signal(self, number: int) -> None:
        """Signal it, unless it has been reaped and its pid may be another's."""
        if not self._is_reaped:
            os.kill(self.pid, number)

    def end(self, patience: float = 0) -> None:
        """Wait up to `patience` seconds for it to exit, then kill it, and set `exit_status`."""
        deadline = time.monotonic() + patience
        while self.is_alive and time.monotonic() < deadline:
            time.sleep(0.005)
        if not self._is_reaped:
            self.exit_status, self._is_reaped = self._kill_and_reap(), True

    def _measure(self) -> Usage:
        utime, stime = map(int, _stat_fields(process := PROC / str(self.pid))[11:13])
        return Usage((utime + stime) * _CLOCK_TICK, _is_busy(process))

    def _kill_and_reap(self) -> int | None:
        self.send_signal(signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


class ProcessTree(Process):
    """No isolation: a child with this user's rights and a temporary folder, and its descendants.

    It must be this process's only child, since orphans are adopted and then killed with it.
    """

    def __init__(self, work: Work, *, counts_descendants: bool = True) -> None:
        with contextlib.suppress(OSError):  # some container runtimes lack it
            linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        self._stopwatch = Stopwatch() if counts_descendants else None
        self._folder = tempfile.mkdtemp(prefix="gpulearn-")

        def main() -> None:
            self._isolate()
            linux.die_with_parent()
            work(self._folder)

        super().__init__(main)

    def _isolate(self) -> None:
        """Give up rights, in the new child."""

    def _measure(self) -> Usage:
        if not self._stopwatch:
            return super()._measure()
        return self._stopwatch.read([self.pid, *_descendants(self.pid)])

    def _kill_and_reap(self) -> int | None:
        status = None
        while descendants := _descendants(os.getpid()):
            for pid in descendants:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            pid, wait_status = os.wait()
            if pid == self.pid:
                status = os.waitstatus_to_exitcode(wait_status)
        self._remove_files()
        return status

    def _remove_files(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


class Stopwatch:
    """Adds up the CPU time of a changing set of processes, including those that have ended."""

    def __init__(self, proc: Path = PROC) -> None:
        self._proc = proc
        self._last: dict[tuple[int, bytes], int] = {}  # ticks, by pid and start time
        # The first misses processes too brief to be seen, and the second those never waited for.
        self._seen = self._with_reaped = 0

    def read(self, pids: Iterable[int]) -> Usage:
        """Return the usage so far, given the processes that exist now."""
        now, total, is_busy = {}, 0, False
        for pid in sorted(pids):  # parents first, or one that is reaped meanwhile counts twice
            with contextlib.suppress(OSError, IndexError):
                fields = _stat_fields(self._proc / str(pid))
                now[pid, fields[19]] = int(fields[11]) + int(fields[12])  # utime and stime
                total += sum(map(int, fields[11:15]))  # with cutime and cstime
                is_busy = is_busy or _is_busy(self._proc / str(pid))
        self._seen += sum(ticks - self._last.get(key, 0) for key, ticks in now.items())
        self._last, self._with_reaped = now, max(self._with_reaped, total)
        return Usage(max(self._seen, self._with_reaped) * _CLOCK_TICK, is_busy)


def threads_of(process: Path) -> Iterator[Path]:
    """Yield the folder in /proc of each thread of a process."""
    with contextlib.suppress(OSError):
        yield from (process / "task").iterdir()


def _descendants(pid: int) -> list[int]:
    if not (PROC / "thread-self/children").exists():  # psutil reads every process on the machine
        return [process.pid for process in psutil.Process(pid).children(recursive=True)]
    family = [pid]
    for parent in family:
        for thread in threads_of(PROC / str(parent)):
            with contextlib.suppress(OSError):
                family += map(int, (thread / "children").read_bytes().split())
    return family[1:]


def _stat_fields(task: Path) -> list[bytes]:
    """Return the fields of `stat` from the state on. The name before it may hold any character."""
    return (task / "stat").read_bytes().rpartition(b")")[2].split()


def _is_busy(process: Path) -> bool:
    for thread in threads_of(process):
        with contextlib.suppress(OSError, IndexError):
            if _stat_fields(thread)[0] in (b"R", b"D"):
                return True
    return False


class Capture:
    """Keeps the first `limit` bytes that arrive on a descriptor."""

    def __init__(self, descriptor: int, limit: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor, self._limit = descriptor, limit
        self._data, self._is_cut, self._taken = bytearray(), False, 0

    def fileno(self) -> int:
        """Return the descriptor, for `select` and `poll`."""
        return self._descriptor

    def read(self) -> bool:
        """Take in what has arrived, and return whether more may come."""
        try:
            data = os.read(self._descriptor, 1 << 20)
        except BlockingIOError:
            return True
        room = self._limit - len(self._data)
        self._data += data[:room]
        self._is_cut |= len(data) > room
        return bool(data)

    def text(self, start: int = 0) -> str:
        """Return what has been taken in."""
        text = self._data[start:].decode(errors="replace")
        return f"{text}\n[more was cut]" if text and self._is_cut else text

    def new_text(self) -> str:
        """Return what has been taken in since the last call."""
        start, self._taken = self._taken, len(self._data)
        return self.text(start)


class ChildEnds(NamedTuple):
    """The descriptors that a child gets."""

    channel: int
    output: int
    stack: int


class Pipes:
    """What connects a child to its parent: a socket for messages, its output, and its stack."""

    def __init__(self) -> None:
        self.socket, channel = socket.socketpair()
        output, printing = socket.socketpair()
        # faulthandler makes hundreds of tiny writes, which would fill a socket and then block.
        stack, dumping = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.output = Capture(output.detach(), MAX_OUTPUT_BYTES)
        self._stack = Capture(stack, MAX_STACK_BYTES)
        self.child_ends = ChildEnds(channel.detach(), printing.detach(), dumping)

    def stack(self) -> str:
        """Return what the child's faulthandler has written."""
        self._stack.read()
        return self._stack.text()

    def await_running_line(self, code: Code) -> tuple[Location, ...]:
        """Return the line that the child is running, once it has been asked for its stack."""
        for _ in range(20):  # the child needs a core to answer
            time.sleep(0.1)
            if places := _innermost_line(self.stack(), code):
                return places
        return ()

    def close_child_ends(self) -> None:
        """Close this process's copies of them, once the child has its own."""
        for descriptor in self.child_ends:
            os.close(descriptor)

    def close(self) -> None:
        """Close the parent's ends."""
        self.socket.close()
        os.close(self.output.fileno())
        os.close(self._stack.fileno())


@dataclass(frozen=True)
class Crash:
    """How a process died: its exit status, negative for a signal, and its Python stack."""

    exit_status: int | None
    stack: str

    def finding(self, code: Code) -> Finding:
        """Return the finding that blames the line of `code` that was running."""
        if self.exit_status is not None and self.exit_status >= 0:
            message = f"the code ended its own process, with status {self.exit_status}"
        else:
            cause = signal.strsignal(-self.exit_status) if self.exit_status else "killed"
            message = f"the process running the code died ({cause})"
        return Finding(Kind.EXCEPTION, message, _innermost_line(self.stack, code))


def _innermost_line(stack: str, code: Code) -> tuple[Location, ...]:
    # faulthandler writes non-ASCII characters as escapes.
    chunks = {chunk.file.encode("ascii", "backslashreplace").decode(): chunk for chunk in code}
    for file, line in re.findall(r'^  File "(.*)", line (\d{1,9})', stack, re.MULTILINE):
        if chunk := chunks.get(file):
            source = "".join(chunk.text.split("\n")[int(line) - 1 : int(line)])
            return (Location(chunk.file, int(line), "was running", source.strip()),)
    return ()
