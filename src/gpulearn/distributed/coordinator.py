"""Runs in a worker's child: forks the ranks, and serves them until none can go on.

A deadlock is known the moment that every rank has returned or waits for a call that nobody has
made. The clock plays no part in that. It only ends ranks that compute or sleep for too long.
"""

from __future__ import annotations

import contextlib
import pkgutil
import select
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpulearn.distributed.diagnosis import diagnose, stall_in_order
from gpulearn.distributed.job import Job
from gpulearn.distributed.matching import Call, Ledger
from gpulearn.distributed.processes import RankProcess
from gpulearn.findings import Finding, Kind, Location
from gpulearn.workers.wire import WireError
from gpulearn.workers.worker import WALL_FACTOR

MAX_CALLS = 1000  # for one rank
GRACE_SECONDS = 5  # for the others to come to rest, once a rank has failed
JOIN_SECONDS = 120
POLL_SECONDS = 0.1
TOO_MANY = "Check that the loop around this call ends. One message can carry many elements."


def referee(job: Job) -> dict[str, Any]:
    pkgutil.resolve_name(job.task)  # so that the ranks need not each import it
    processes: list[RankProcess] = []
    with tempfile.TemporaryDirectory(dir=Path.cwd(), ignore_cleanup_errors=True) as folder:
        try:
            for rank in range(len(job.arguments)):
                processes.append(RankProcess(job, rank, Path(folder), processes))
            return _Match(job, processes).play()
        finally:
            for process in processes:
                process.kill()
            for process in processes:
                process.reap()
                process.close()


class _Match:
    def __init__(self, job: Job, processes: list[RankProcess]) -> None:
        self._job, self._processes, self._ledger = job, processes, Ledger()
        self._returned: dict[int, Any] = {}
        self._failures: dict[int, Finding] = {}
        self._deaths: dict[int, Finding] = {}
        self._cpu_deadlines: dict[int, float] = {}  # of the ranks that have joined
        self._is_unfinished, self._looked = False, time.monotonic()
        self._silence = 0.0  # since the last message, while no rank wanted a core
        self._grace_deadlines: dict[int, float] = {}  # in CPU time, once a rank has failed

    @property
    def _alive(self) -> list[RankProcess]:
        ended = {*self._returned, *self._failures, *self._deaths}
        return [it for it in self._processes if it.rank not in ended]

    @property
    def _running(self) -> list[RankProcess]:
        return [it for it in self._alive if it.rank not in self._ledger.waiting]

    def play(self) -> dict[str, Any]:
        while self._running and not self._is_out_of_time():
            self._listen()
        for process in self._processes:
            process.read_output()
            if process in self._alive and process.has_died:
                self._deaths[process.rank] = process.death()
        # A death breaks the connections of the others, whose errors would only distract.
        findings = diagnose(self._ledger, self._deaths or self._failures, self._returned)
        exchanges, returned = self._ledger.exchanges, []
        if not findings:
            returned = [value for _, value in sorted(self._returned.items())]
            findings += filter(None, [stall_in_order(exchanges)])
        return {
            "returned": returned,
            "printed": [process.printed for process in self._processes],
            "exchanges": [asdict(it) for it in exchanges],
            "findings": [it.to_json() for it in findings],
            "is_unfinished": self._is_unfinished,
        }

    def _listen(self) -> None:
        running = self._running
        sockets = [end for it in running for end in (it.link.socket, it.printing)]
        ready = select.select(sockets, [], [], POLL_SECONDS)[0]
        for process in running:
            process.read_output()
            try:
                if process.link.socket in ready:
                    self._hear(process, process.link.receive())
                elif process.has_died:  # a process that it started may hold the socket
                    raise EOFError
            except (EOFError, ConnectionError):
                self._deaths[process.rank] = process.death()
            except WireError as error:
                self._failures[process.rank] = Finding(Kind.EXCEPTION, f"the code sent {error}")
        for rank in self._ledger.release():
            with contextlib.suppress(ConnectionError):  # the next read will tell
                self._processes[rank].link.send(go=True)

    def _hear(self, process: RankProcess, message: dict[str, Any]) -> None:
        rank, self._silence = process.rank, 0.0
        match message:
            case {"joined": _}:
                self._cpu_deadlines[rank] = process.cpu_seconds + self._job.seconds
            case {"post": fields}:
                self._post(process, Call.from_json(fields))
            case {"wait": number, "place": place}:
                self._ledger.wait(rank, number, tuple(map(Location.from_json, place)))
            case {"returned": value}:
                self._returned[rank] = value
            case {"failed": finding, "unfinished": unfinished}:
                self._failures[rank] = Finding.from_json(finding)
                self._is_unfinished |= unfinished
            case _:
                raise RuntimeError(message.get("fault", "a garbled message from a rank"))

    def _post(self, process: RankProcess, call: Call) -> None:
        if call.number < MAX_CALLS:
            process.link.send(go=self._ledger.post(call))
        else:
            message = f"there were {MAX_CALLS:,} calls to torch.distributed, and more to come"
            self._failures[process.rank] = Finding(Kind.ENDLESS_LOOP, message, call.place, TOO_MANY)

    def _is_out_of_time(self) -> bool:
        before, self._looked = self._looked, time.monotonic()
        if not any(it.is_busy for it in self._running):
            self._silence += min(self._looked - before, 2 * POLL_SECONDS)
        silence, seconds = self._silence, self._job.seconds
        if len(self._cpu_deadlines) < len(self._processes):
            if silence > JOIN_SECONDS or self._deaths.keys() - self._cpu_deadlines.keys():
                raise RuntimeError(f"the ranks could not connect through {self._job.backend}")
            return False
        if self._failures or self._deaths:
            for it in self._alive:
                self._grace_deadlines.setdefault(it.rank, it.cpu_seconds + GRACE_SECONDS)
            spent = (it.cpu_seconds > self._grace_deadlines[it.rank] for it in self._running)
            return silence > GRACE_SECONDS or any(spent)
        late = [it for it in self._running if it.cpu_seconds > self._cpu_deadlines[it.rank]]
        if not late and silence <= WALL_FACTOR * seconds:
            return False
        message = "the Python code was still running when its time ran out"
        hint = (
            f"A rank may take {seconds:g} s of CPU time. Look for a loop that never ends, or a "
            "wait for something other than a rank."
        )
        for process in late or self._running:
            place = process.running_line()
            self._failures[process.rank] = Finding(Kind.ENDLESS_LOOP, message, place, hint)
        return True
