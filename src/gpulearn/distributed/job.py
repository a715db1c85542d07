"""What a set of ranks is asked to do, and the outcome."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from gpulearn.distributed.matching import WITHOUT_DATA, Exchange
from gpulearn.findings import Finding, Location
from gpulearn.workers.code import Code
from gpulearn.workers.process import Crash

MAX_RANKS = 8
Backend = Literal["gloo", "nccl"]


@dataclass(frozen=True)
class RankJob:
    """The work of a set of ranks.

    `task` names, as `module:function`, what each rank runs once it has joined the others. It is
    called with a function that installs the hooks, the `code`, and that rank's `arguments`.
    """

    task: str
    code: Code
    arguments: list[dict[str, Any]]
    seconds: float  # of CPU time, for each rank
    backend: Backend = "gloo"
    device_only: bool = False  # whether a tensor in host memory is refused, as NCCL would


@dataclass(frozen=True)
class JobOutcome:
    """What a job did. `returned` and `printed` are by rank, and the first is empty on a failure."""

    returned: list[Any] = field(repr=False)
    printed: list[str] = field(repr=False)
    exchanges: list[Exchange] = field(repr=False)
    findings: list[Finding]
    is_unfinished: bool = field(repr=False)
    crashes: tuple[Crash, ...] = field(default=(), repr=False)

    @property
    def output(self) -> str:
        """What the ranks printed, with each line's rank."""
        return "\n".join(
            f"rank {rank}: {line}"
            for rank, text in enumerate(self.printed)
            for line in text.splitlines()
            if not line.startswith("[Gloo]")  # some releases announce each new group
        )

    def by_line(self, rank: int) -> dict[Location | None, Counter[str]]:
        """Return one rank's counts, by line. A call that found no partner sent nothing."""
        counts: dict[Location | None, Counter[str]] = defaultdict(Counter)
        peers = set()
        complete = (exchange.calls for exchange in self.exchanges if exchange.is_ready)
        for call in (calls[rank] for calls in complete if rank in calls):
            here = counts[next(iter(call.place), None)]
            here["rank_bytes"] += call.sent
            here["rank_collectives"] += not call.is_message and call.kind not in WITHOUT_DATA
            if call.kind == "send":
                here["rank_messages"] += 1
                here["rank_peers"] += call.members not in peers
                peers.add(call.members)
        return counts

    @property
    def traffic(self) -> list[Counter[str]]:
        """Each rank's total counts."""
        ranks = range(len(self.printed))
        return [sum(self.by_line(rank).values(), Counter[str]()) for rank in ranks]

    @property
    def steps(self) -> int:
        """The length of the longest chain of exchanges, each of which waited for the last."""
        complete = (exchange for exchange in self.exchanges if exchange.is_ready)
        moved = (exchange for exchange in complete if exchange.first.kind not in WITHOUT_DATA)
        return max((exchange.step + 1 for exchange in moved), default=0)
