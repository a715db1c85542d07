"""The grader's side of a job on several ranks. PyTorch is not imported here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from gpulearn.distributed.job import MAX_RANKS, Backend, JobOutcome, RankJob
from gpulearn.workers.channel import convert
from gpulearn.workers.code import Code
from gpulearn.workers.worker import CPU_SECONDS, Worker, cpu_limit, task_name


class RankGroup:
    """Runs jobs on ranks, in new processes for each. Whatever they start ends when this is closed.

    On gloo, each rank has an emulated device. On NCCL it has a GPU, and its calls are not checked.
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
        # The coordinator keeps each rank's time. This limit is for all of them, and for itself.
        total = max(self._seconds, CPU_SECONDS) * (MAX_RANKS + 2)
        self.worker = Worker(
            "pytorch", code, emulated=backend == "gloo", seconds=total, sandboxed=sandboxed
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.worker.close()

    def run(
        self,
        task: Callable[..., Any],
        arguments: Sequence[dict[str, Any]],
        *,
        device_only: bool = False,
    ) -> JobOutcome:
        """Run a task on as many ranks as there are `arguments`. `RankJob` describes the rest."""
        name, backend = task_name(task), self._backend
        job = RankJob(name, self._code, list(arguments), self._seconds, backend, device_only)
        outcome: JobOutcome = self.worker.call(_coordinate, returns=JobOutcome, job=job)
        for crash in outcome.crashes:
            self.worker.process.check_not_killed(crash.exit_status)
        return outcome


def _coordinate(job: dict[str, Any]) -> JobOutcome:
    from gpulearn.distributed.coordinator import coordinate

    return coordinate(convert(job, RankJob))
