"""Distributes jobs over workers, a few at a time, and retries a job whose worker fails."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol

import psutil

from gpulearn.classroom import jobs
from gpulearn.classroom.jobs import Job
from gpulearn.findings import UsageError
from gpulearn.grading.verdict import Verdict
from gpulearn.workers import linux

TRIES = 3
BYTES_PER_WORKER = 1500 << 20  # with its fork server and a child, and all four libraries loaded

Outcome = dict[str, Any] | BaseException  # a verdict as JSON, or what went wrong


class Workers(Protocol):
    """Runs jobs, on this machine or on a cluster."""

    @property
    def room(self) -> int:
        """How many more jobs may be started now."""

    def start(self, job: Job) -> None:
        """Start a job, without waiting for it."""

    def next_done(self) -> tuple[Job, Outcome]:
        """Wait for a job to end, and return it with its outcome."""

    def close(self) -> None:
        """Abandon the running jobs, and release the workers."""


def run_jobs(waiting: Iterable[Job], workers: Workers) -> Iterator[tuple[Job, Verdict]]:
    """Yield each job with its verdict, in the order that they end.

    Jobs are drawn only as they are needed, so memory does not grow with the class.
    """
    fresh, again, running, tries = iter(waiting), deque[Job](), 0, Counter[str]()
    while True:
        while workers.room > 0 and (job := again.popleft() if again else next(fresh, None)):
            workers.start(job)
            running += 1
        if not running:
            return
        job, outcome = workers.next_done()
        running -= 1
        if isinstance(outcome, UsageError):  # in the assignment, so every job would meet it
            raise outcome
        if isinstance(outcome, BaseException):
            verdict = job.fault(f"A worker failed on it ({type(outcome).__name__}: {outcome}).")
        else:
            verdict = Verdict.from_json(outcome)
        if is_transient_fault(verdict):
            tries[job.key] += 1
            if tries[job.key] < TRIES:
                again.append(job)
                continue
        yield job, verdict


def is_transient_fault(verdict: Verdict) -> bool:
    """Return whether the verdict is a transient fault. What the emulator lacks is not one."""
    return verdict.status == "grader-error" and not verdict.findings


def default_count() -> int:
    """Return how many workers to start: one for each core, if there is memory for that."""
    by_memory = psutil.virtual_memory().available // BYTES_PER_WORKER
    return max(1, min(len(os.sched_getaffinity(0)), by_memory))


def _serve(connection: Connection, parent: int) -> None:
    """Run each job that arrives, in a worker's process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process handles Ctrl-C
    linux.die_with_parent()
    with contextlib.suppress(EOFError):
        while os.getppid() == parent:  # it may have died before the death signal was set
            job = connection.recv()
            try:
                connection.send(jobs.run(job))
            except Exception as error:
                connection.send(error)


class _Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")  # so that it holds nothing of the class
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, os.getpid()), daemon=True)
        with theirs:
            self.process.start()

    def close(self) -> None:
        self.process.kill()  # a job may be long. The worker's fork server then ends its child
        self.process.join()
        self.connection.close()


class LocalWorkers:
    """Runs jobs in processes on this machine. One's death costs the others nothing."""

    def __init__(self, count: int) -> None:
        for name in ("OMP", "OPENBLAS", "MKL"):  # the workers are the parallelism
            os.environ.setdefault(f"{name}_NUM_THREADS", "1")
        self._count, self._idle, self._busy = count, list[_Worker](), dict[_Worker, Job]()

    @property
    def room(self) -> int:
        return self._count - len(self._busy)

    def start(self, job: Job) -> None:
        self._idle = [worker for worker in self._idle if worker.process.is_alive()]
        worker = self._idle.pop() if self._idle else _Worker()
        self._busy[worker] = job
        with contextlib.suppress(ConnectionError):  # it has died, which `next_done` reports
            worker.connection.send(job)

    def next_done(self) -> tuple[Job, Outcome]:
        ready = wait([worker.connection for worker in self._busy])
        worker = next(worker for worker in self._busy if worker.connection in ready)
        try:
            outcome = worker.connection.recv()
            self._idle.append(worker)
        except (EOFError, OSError):
            worker.close()
            outcome = ChildProcessError(f"its process ended with status {worker.process.exitcode}")
        return self._busy.pop(worker), outcome

    def close(self) -> None:
        for worker in (*self._idle, *self._busy):
            worker.close()
        self._idle, self._busy = [], {}
