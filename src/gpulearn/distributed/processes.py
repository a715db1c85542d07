"""The referee's hold on one rank's process: starts it, hears it, and ends it."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from gpulearn.distributed.job import Job
from gpulearn.distributed.link import Link
from gpulearn.distributed.rank import live, stack_file
from gpulearn.findings import Finding, Kind, Location
from gpulearn.workers import clock
from gpulearn.workers.code import Chunk
from gpulearn.workers.holds import read_stack
from gpulearn.workers.worker import MAX_OUTPUT, cause_of_death, last_line


class RankProcess:
    def __init__(self, job: Job, rank: int, folder: Path, elders: Sequence[RankProcess]) -> None:
        self.rank, self._job, self._stack = rank, job, stack_file(folder, rank)
        self._output, self._status = bytearray(), list[int]()
        ours, theirs = socket.socketpair()
        self.link, (self.printing, output) = Link(ours), socket.socketpair()
        sys.stdout.flush()
        if (pid := os.fork()) == 0:
            try:
                for process in (*elders, self):
                    process.close()
                live(job, rank, folder, Link(theirs), output.fileno())
            finally:
                os._exit(1)
        theirs.close()
        output.close()
        self.printing.setblocking(False)
        self._process = psutil.Process(pid)

    @property
    def printed(self) -> str:
        text = self._output[:MAX_OUTPUT].decode(errors="replace")
        return text + "\n[more was cut]" * (len(self._output) > MAX_OUTPUT)

    @property
    def cpu_seconds(self) -> float:
        return 0.0 if self._status else float(sum(self._process.cpu_times()[:2]))

    @property
    def is_busy(self) -> bool:
        return not self._status and clock.is_busy(self._process.pid)

    @property
    def has_died(self) -> bool:
        return bool(self._status) or self._process.status() == psutil.STATUS_ZOMBIE

    def read_output(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._output += self.printing.recv(1 << 20)[: MAX_OUTPUT + 1 - len(self._output)]

    def _last_line(self) -> tuple[Location, ...]:
        return last_line(read_stack(self._stack), tuple(Chunk(**it) for it in self._job.chunks))

    def running_line(self) -> tuple[Location, ...]:
        self._process.send_signal(signal.SIGUSR1)
        deadline = time.monotonic() + 2
        while not self._last_line() and time.monotonic() < deadline:
            time.sleep(0.05)
        return self._last_line()

    def death(self) -> Finding:
        """A process that has closed its socket is about to exit, with a status of its own."""
        deadline = time.monotonic() + 2
        while not self.has_died and time.monotonic() < deadline:
            time.sleep(0.01)
        self.kill()
        return Finding(Kind.EXCEPTION, cause_of_death(self.reap()), self._last_line())

    def kill(self) -> None:
        if not self._status:
            self._process.kill()

    def reap(self) -> int:
        if not self._status:
            self._status.append(os.waitstatus_to_exitcode(os.waitpid(self._process.pid, 0)[1]))
        return self._status[0]

    def close(self) -> None:
        self.link.socket.close()
        self.printing.close()
