"""Runs in a worker's child: forks the ranks, and serves them until none can make progress.

A deadlock is known the moment that every rank has returned or waits for a call that nobody has
made. The clock plays no part in that. It only ends ranks that compute or sleep for too long.
"""

from __future__ import annotations

import contextlib
import pkgutil
import select
import signal
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpulearn.distributed.diagnosis import diagnose, nccl_deadlock
from gpulearn.distributed.job import JobOutcome, RankJob
from gpulearn.distributed.link import Await, FromRank, Joined, Permission, Post
from gpulearn.distributed.matching import CallMatcher
from gpulearn.distributed.rank import run_rank
from gpulearn.findings import Finding, Kind
from gpulearn.workers.channel import Channel, ChannelError
from gpulearn.workers.messages import Fault, Raised, Returned
from gpulearn.workers.process import Crash, Pipes, Process, Usage
from gpulearn.workers.worker import EXIT_SECONDS, IDLE_FACTOR, OUT_OF_TIME

MAX_CALLS = 1000  # for one rank
GRACE_SECONDS = 5  # for the others to come to rest, once a rank has failed
JOIN_SECONDS = 120
POLL_SECONDS = 0.1
TOO_MANY = "Check that the loop around this call ends. One message can carry many elements."


def coordinate(job: RankJob) -> JobOutcome:
    """Run a job in a new process for each rank."""
    pkgutil.resolve_name(job.task)  # so that the ranks need not each import it
    processes: list[_RankProcess] = []
    with tempfile.TemporaryDirectory(dir=Path.cwd(), ignore_cleanup_errors=True) as folder:
        try:
            for rank in range(len(job.arguments)):
                processes.append(_RankProcess(job, rank, Path(folder), processes))
            return _Coordinator(job, processes).run()
        finally:
            for process in processes:  # all first, so that they exit in parallel
                process.send_signal(signal.SIGKILL)
            for process in processes:
                process.end()
                process.pipes.close()


class _RankProcess(Process):
    def __init__(
        self, job: RankJob, rank: int, folder: Path, earlier: Sequence[_RankProcess]
    ) -> None:
        self.rank, self.pipes = rank, Pipes()
        self.channel = Channel(self.pipes.socket)

        def main() -> None:
            for process in (*earlier, self):
                process.pipes.close()
            run_rank(job, rank, folder, self.pipes.child_ends)

        super().__init__(main)
        self.pipes.close_child_ends()

    @property
    def used(self) -> Usage:
        return self.usage() or Usage(0, False)

    def crash(self) -> Crash:
        self.end(EXIT_SECONDS)
        return Crash(self.exit_status, self.pipes.stack())


class _Coordinator:
    """Answers the ranks' messages, and keeps their time. Every dict here is by rank."""

    def __init__(self, job: RankJob, processes: list[_RankProcess]) -> None:
        self._job, self._processes, self._matcher = job, processes, CallMatcher()
        self._returned: dict[int, Any] = {}
        self._failures: dict[int, Finding] = {}
        self._crashes: dict[int, Crash] = {}
        self._cpu_deadlines: dict[int, float] = {}  # of the ranks that have joined
        self._grace_deadlines: dict[int, float] = {}  # in CPU time, once a rank has failed
        self._is_unfinished, self._last_check = False, time.monotonic()
        self._idle_seconds = 0.0  # since the last message, while no rank wanted a core

    @property
    def _active(self) -> list[_RankProcess]:
        ended = {*self._returned, *self._failures, *self._crashes}
        return [process for process in self._processes if process.rank not in ended]

    @property
    def _running(self) -> list[_RankProcess]:
        return [process for process in self._active if process.rank not in self._matcher.waiting]

    def run(self) -> JobOutcome:
        while self._running and not self._is_out_of_time():
            self._poll()
        for process in self._processes:
            process.pipes.output.read()
            if process in self._active and not process.is_alive:
                self._crashes[process.rank] = process.crash()
        # A crash breaks the connections of the others, whose errors would only distract.
        crashes = {rank: crash.finding(self._job.code) for rank, crash in self._crashes.items()}
        findings = diagnose(self._matcher, crashes or self._failures, self._returned)
        exchanges, returned = self._matcher.exchanges, []
        if not findings:
            returned = [value for _, value in sorted(self._returned.items())]
            findings += filter(None, [nccl_deadlock(exchanges)])
        printed = [process.pipes.output.text() for process in self._processes]
        return JobOutcome(
            returned, printed, exchanges, findings, self._is_unfinished, (*self._crashes.values(),)
        )

    def _poll(self) -> None:
        running = self._running
        watched = [
            end for process in running for end in (process.pipes.socket, process.pipes.output)
        ]
        ready = select.select(watched, [], [], POLL_SECONDS)[0]
        for process in running:
            process.pipes.output.read()
            try:
                if process.pipes.socket in ready:
                    self._handle(process, process.channel.receive(FromRank))
                elif not process.is_alive:  # a process that it started may hold the socket open
                    raise EOFError
            except (EOFError, ConnectionError):
                self._crashes[process.rank] = process.crash()
            except ChannelError as error:
                self._failures[process.rank] = Finding(Kind.EXCEPTION, f"the code sent {error}")
        for rank in self._matcher.release():
            with contextlib.suppress(ConnectionError):  # the next read will tell
                self._processes[rank].channel.send(Permission(True))

    def _handle(self, process: _RankProcess, message: FromRank) -> None:
        rank, self._idle_seconds = process.rank, 0.0
        match message:
            case Joined():
                self._cpu_deadlines[rank] = process.used.cpu_seconds + self._job.seconds
            case Post(call) if call.number < MAX_CALLS:
                process.channel.send(Permission(self._matcher.post(call)))
            case Post(call):
                text = f"there were {MAX_CALLS:,} calls to torch.distributed, and more to come"
                self._failures[rank] = Finding(Kind.ENDLESS_LOOP, text, call.place, TOO_MANY)
            case Await(number, place):
                self._matcher.wait(rank, number, place)
            case Returned(value):
                self._returned[rank] = value
            case Raised(finding, is_unfinished):
                self._failures[rank] = replace(finding, severity="error")
                self._is_unfinished |= is_unfinished
            case Fault(reason):
                raise RuntimeError(f"rank {rank}: {reason}")

    def _is_out_of_time(self) -> bool:
        before, self._last_check = self._last_check, time.monotonic()
        if not any(process.used.is_busy for process in self._running):
            self._idle_seconds += min(self._last_check - before, 2 * POLL_SECONDS)
        idle, seconds = self._idle_seconds, self._job.seconds
        if len(self._cpu_deadlines) < len(self._processes):
            if idle > JOIN_SECONDS or self._crashes.keys() - self._cpu_deadlines.keys():
                stacks = "".join(f"\n{crash.stack}" for crash in self._crashes.values())
                raise RuntimeError(
                    f"the ranks could not connect through {self._job.backend}{stacks}"
                )
            return False
        if self._failures or self._crashes:
            for process in self._active:
                deadline = process.used.cpu_seconds + GRACE_SECONDS
                self._grace_deadlines.setdefault(process.rank, deadline)
            return idle > GRACE_SECONDS or bool(self._past(self._grace_deadlines))
        late = self._past(self._cpu_deadlines)
        if not late and idle <= IDLE_FACTOR * seconds:
            return False
        hint = (
            f"A rank may take {seconds:g} s of CPU time. Look for a loop that never ends, or a "
            "wait for something other than a rank."
        )
        for process in late or self._running:
            process.request_stack()
            place = process.pipes.await_running_line(self._job.code)
            self._failures[process.rank] = Finding(Kind.ENDLESS_LOOP, OUT_OF_TIME, place, hint)
        return True

    def _past(self, deadlines: dict[int, float]) -> list[_RankProcess]:
        """Return the running ranks whose CPU time is past their deadline."""
        return [
            process
            for process in self._running
            if process.used.cpu_seconds > deadlines[process.rank]
        ]
