"""Matches the communication calls of the ranks, as the library will."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gpulearn.findings import Location
from gpulearn.text import format_list

WITHOUT_DATA = ("barrier", "new_group")


@dataclass(frozen=True)
class Call:
    """One rank's side of a message or a collective."""

    rank: int
    number: int  # among this rank's calls
    batch: int  # the number of the first call that was issued with it
    name: str  # as the code called it, such as isend
    kind: str  # send, recv, or a collective
    group: str
    members: tuple[int, ...]  # of a message: the sender, then the receiver
    tag: int | None  # None for a collective
    terms: str  # what the members must agree on, in words
    sent: int  # in bytes
    part: str  # of a longer tensor, such as [4:8]
    place: tuple[Location, ...]

    @property
    def is_message(self) -> bool:
        """Whether it is a send or a receive, and not a collective."""
        return self.tag is not None


@dataclass
class Exchange:
    """The calls that belong together, by rank. `step` counts the exchanges that had to go first."""

    calls: dict[int, Call] = field(default_factory=dict)
    step: int = 0

    @property
    def first(self) -> Call:
        """The sender's call, or the lowest rank's. Which one came first is a matter of chance."""
        members = next(iter(self.calls.values())).members
        return next(self.calls[rank] for rank in members if rank in self.calls)

    @property
    def missing(self) -> list[int]:
        """The ranks that have not made their call yet."""
        return [rank for rank in self.first.members if rank not in self.calls]

    @property
    def is_agreed(self) -> bool:
        """Whether the calls so far are of one kind, and have the same terms."""
        return (
            len({(call.is_message or call.kind, call.terms) for call in self.calls.values()}) == 1
        )

    @property
    def is_ready(self) -> bool:
        """Whether every member has made its call, and the calls agree."""
        return self.is_agreed and not self.missing


def ranks_named(ranks: Iterable[int]) -> str:
    """Return `rank 1`, or `ranks 0, 1 and 2`."""
    ordered = sorted(ranks)
    return f"{'ranks' if len(ordered) > 1 else 'rank'} {format_list(ordered, len(ordered))}"


class Wait(NamedTuple):
    """The exchange that a rank is blocked on, and the line where it waits."""

    exchange: Exchange
    place: tuple[Location, ...]


class CallMatcher:
    """Groups the ranks' calls into exchanges, and tracks who is waiting.

    Nothing is buffered: a wait ends only once every member has made its call.
    """

    def __init__(self) -> None:
        self.waiting: dict[int, Wait] = {}
        self._exchanges: dict[object, Exchange] = {}
        self._of_call: dict[tuple[int, int], Exchange] = {}
        self._made = Counter[object]()
        self._clocks = Counter[int]()

    @property
    def exchanges(self) -> list[Exchange]:
        """All exchanges, in an order that does not depend on which process ran first."""
        return sorted(
            self._exchanges.values(),
            key=lambda exchange: (exchange.step, exchange.first.rank, exchange.first.number),
        )

    def post(self, call: Call) -> bool:
        """Record a call, and return whether gloo may have it. It would crash on a mismatch."""
        channel = call.group, call.members, call.tag
        self._made[channel, call.rank] += 1
        exchange = self._exchanges.setdefault((channel, self._made[channel, call.rank]), Exchange())
        exchange.calls[call.rank] = call
        exchange.step = max(exchange.step, self._clocks[call.rank])
        self._of_call[call.rank, call.number] = exchange
        return exchange.is_agreed

    def wait(self, rank: int, number: int, place: tuple[Location, ...]) -> None:
        """Record that a rank waits for one of its calls."""
        self.waiting[rank] = Wait(self._of_call[rank, number], place)

    def release(self) -> list[int]:
        """End the waits whose exchange is complete, and return their ranks."""
        free = [rank for rank, wait in self.waiting.items() if wait.exchange.is_ready]
        for rank in free:
            exchange = self.waiting.pop(rank).exchange
            takes_a_step = exchange.first.kind not in WITHOUT_DATA
            self._clocks[rank] = max(self._clocks[rank], exchange.step + takes_a_step)
        return free
