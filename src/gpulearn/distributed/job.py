"""What a set of ranks is asked to do, and what comes of it."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from gpulearn.distributed.matching import WITHOUT_DATA, Exchange
from gpulearn.findings import Finding, Location

MAX_RANKS = 8
Backend = Literal["gloo", "nccl"]


@dataclass(frozen=True)
class Job:
    """`task` names, as `module:function`, what each rank runs once it has joined the others.

    It is called with a function that switches the hooks on, and then that rank's `arguments`.
    """

    task: str
    chunks: list[dict[str, Any]]
    arguments: list[dict[str, Any]]
    seconds: float  # of CPU time, for each rank
    backend: Backend = "gloo"
    device_only: bool = False  # whether a tensor in host memory is refused, as NCCL would


@dataclass(frozen=True)
class Outcome:
    """By rank: what the task returned, if every rank's did, and what it printed."""

    returned: list[Any] = field(repr=False)
    printed: list[str] = field(repr=False)
    exchanges: list[Exchange] = field(repr=False)
    findings: list[Finding]
    is_unfinished: bool = field(repr=False)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Outcome:
        exchanges = [Exchange.from_json(it) for it in data["exchanges"]]
        findings = [Finding.from_json(it) for it in data["findings"]]
        return cls(data["returned"], data["printed"], exchanges, findings, data["is_unfinished"])

    @property
    def output(self) -> str:
        lines = ((n, line) for n, text in enumerate(self.printed) for line in text.splitlines())
        # Some releases of gloo announce each new group.
        return "\n".join(f"rank {n}: {line}" for n, line in lines if not line.startswith("[Gloo]"))

    def by_line(self, rank: int) -> dict[Location | None, Counter[str]]:
        """One rank's counts. What never found its partner was never sent."""
        counts: dict[Location | None, Counter[str]] = defaultdict(Counter)
        peers = set()
        for call in (it.calls[rank] for it in self.exchanges if it.is_ready and rank in it.calls):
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
        ranks = range(len(self.printed))
        return [sum(self.by_line(rank).values(), Counter[str]()) for rank in ranks]

    @property
    def steps(self) -> int:
        """The length of the longest chain of exchanges, each of which waited for the last."""
        moved = (it for it in self.exchanges if it.is_ready and it.first.kind not in WITHOUT_DATA)
        return max((it.step + 1 for it in moved), default=0)
