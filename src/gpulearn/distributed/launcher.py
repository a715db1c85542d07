"""The grader's side: has a worker's child referee a job. PyTorch is not imported here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, Self

from gpulearn.distributed.job import MAX_RANKS, Backend, Job, Outcome
from gpulearn.workers.code import Code
from gpulearn.workers.forks import WorkerFaultError
from gpulearn.workers.sandbox.hold import KILLED
from gpulearn.workers.sandbox.syscalls import FROM_OUTSIDE
from gpulearn.workers.worker import Worker, cause_of_death, cpu_limit


class Team:
    """Each `run` has new processes. They end with it, and whatever they started ends with the team.

    On gloo, each rank has an emulated device. On NCCL it has a card, and its calls are not watched.
    """

    def __init__(
        self,
        code: Code,
        backend: Backend = "gloo",
        seconds: float | None = None,
        *,
        sandboxed: bool = False,
    ) -> None:
        self._code, self._seconds = code, seconds or cpu_limit()
        self._backend: Backend = backend
        # The referee keeps each rank's time. This limit is for all of them, and for itself.
        patience = max(self._seconds, 20) * (MAX_RANKS + 2)
        self._sandboxed = sandboxed
        self.worker = Worker(
            "pytorch", code, emulated=backend == "gloo", seconds=patience, sandboxed=sandboxed
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.worker.__exit__(*exception)

    def run(
        self,
        task: Callable[..., Any],
        arguments: Sequence[dict[str, Any]],
        *,
        device_only: bool = False,
    ) -> Outcome:
        name, chunks = f"{task.__module__}:{task.__name__}", [asdict(it) for it in self._code]
        job = Job(name, chunks, list(arguments), self._seconds, self._backend, device_only)
        outcome = Outcome.from_json(self.worker.call(_referee, job=vars(job)))
        killed = tuple(cause_of_death(-it) for it in FROM_OUTSIDE)
        if self._sandboxed and any(it.message.endswith(killed) for it in outcome.findings):
            raise WorkerFaultError(KILLED)
        return outcome


def _referee(job: dict[str, Any]) -> dict[str, Any]:
    from gpulearn.distributed.coordinator import referee

    return referee(Job(**job))
