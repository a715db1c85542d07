"""Explains a race between threads that did signal to each other: what their handoff lacks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpulearn.analysis.ordering import Clocks, stamp
from gpulearn.analysis.race_messages import Party, fence_words
from gpulearn.emulator.events import Signal, Site
from gpulearn.emulator.lanes import Indices
from gpulearn.emulator.launch import Launch
from gpulearn.findings import Location

MAX_LOGGED_LANES = 1 << 21


@dataclass(frozen=True)
class _Logged:
    """`clocks` are from before the signal. The nodes are what it released, in its two scopes."""

    signal: Signal
    time: int
    clocks: Clocks
    released_in_block: Indices
    released: Indices


@dataclass(frozen=True)
class _Use:
    """One thread's strong access to a flag."""

    event: _Logged
    member: int

    @property
    def thread(self) -> int:
        return self.event.clocks.first_thread + int(self.event.signal.group.lanes[self.member])

    @property
    def address(self) -> int:
        return int(self.event.signal.addresses[self.member])

    @property
    def site(self) -> Site:
        return self.event.signal.transfer.site


@dataclass(frozen=True)
class Diagnosis:
    hint: str
    places: tuple[Location, ...]


class Handoffs:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._log: list[_Logged] = []
        self._lanes = 0

    def add(
        self, signal: Signal, time: int, clocks: Clocks, in_block: Indices, released: Indices
    ) -> None:
        self._lanes += signal.group.mask.size
        if self._lanes <= MAX_LOGGED_LANES:
            self._log.append(_Logged(signal, time, clocks, in_block, released))

    def _uses(self, party: Party, *, sends: bool) -> dict[int, _Use]:
        """Find the flags that a thread's block wrote after its access, or read before it.

        For each address, the use that is nearest in time, and by the thread itself if possible.
        """
        size, uses = self._launch.block_lanes, dict[int, _Use]()
        for event in self._log if sends else reversed(self._log):
            signal = event.signal
            if (event.time > party.time) != sends or signal.transfer is party.transfer:
                continue
            threads = signal.group.lanes + event.clocks.first_thread
            wanted = signal.writes if sends else signal.reads
            for member in np.flatnonzero((threads // size == party.thread // size) & wanted):
                use = _Use(event, int(member))
                known = uses.setdefault(use.address, use)
                if use.thread == party.thread != known.thread:
                    uses[use.address] = use
        return uses

    def diagnose(self, first: Party, second: Party, name: Callable[[int], str]) -> Diagnosis | None:
        """Return what the handoff between two racing accesses lacks, if they attempted one."""
        size = self._launch.block_lanes
        apart = first.thread // size != second.thread // size
        near_misses = []
        for producer, consumer in ((first, second), (second, first)):
            sent, awaited = (
                {address: use for address, use in uses.items() if address >> 32 or not apart}
                for uses in (self._uses(producer, sends=True), self._uses(consumer, sends=False))
            )
            common = [address for address in sent if address in awaited]
            for address in common if producer is first else ():
                send, wait = sent[address], awaited[address]
                if hint := self._flaw(producer, consumer, send, wait, name(address), apart):
                    return Diagnosis(hint, self._places(send, wait, name))
            if sent and awaited and not common and producer.transfer.kind != "read":
                near_misses.append((next(iter(sent.values())), next(iter(awaited.values()))))
        for send, wait in near_misses:
            if send.event.released[send.member]:
                hint = (
                    f"The data is released through {name(send.address)}, but the other thread "
                    f"waits on {name(wait.address)}. A flag orders only what was done before that "
                    "same flag was written. Wait on the one that belongs to this data."
                )
                return Diagnosis(hint, self._places(send, wait, name))
        return None

    def _places(self, send: _Use, wait: _Use, name: Callable[[int], str]) -> tuple[Location, ...]:
        describe = self._launch.describe
        signals = send.site.at(f"{describe(send.thread)} signals through {name(send.address)}")
        return signals + wait.site.at(f"{describe(wait.thread)} checks {name(wait.address)}")

    def _flaw(
        self, producer: Party, consumer: Party, send: _Use, wait: _Use, flag: str, apart: bool
    ) -> str | None:
        event, launch = send.event, self._launch
        thread, time = np.array([producer.thread]), np.array([producer.time])
        is_read = producer.transfer.kind == "read"

        def is_in(released: Indices) -> bool:
            return bool(
                event.clocks.graph.covers(released[[send.member]], thread, time, is_read)[0]
            )

        if apart and any(use.event.signal.transfer.block_scope for use in (send, wait)):
            return (
                f"They synchronize through {flag} with an operation of block scope, which does "
                "not reach other blocks. Use device scope."
            )
        access, sender = stamp(thread, producer.time), np.array([send.thread])
        if event.clocks.unordered(access, sender, were_reads=is_read).any():
            return (
                f"{launch.describe(send.thread).capitalize()} signals through {flag} without "
                "waiting for the other threads of its block. A fence does not wait for them: put "
                "a barrier between their accesses and the signal."
            )
        if not is_in(event.released if apart else event.released_in_block):
            fence = fence_words(launch, releases=True, in_block=not apart)
            if is_in(event.released_in_block):
                return (
                    f"The fence before the write to {flag} has block scope, so it orders nothing "
                    f"for other blocks. Use {fence}."
                )
            return (
                f"No release fence lies between the first access and the write to {flag}, so "
                f"another thread may see the flag change first. Put {fence} between them."
            )
        if wait.thread != consumer.thread and wait.event.time > event.time:
            return (
                f"{launch.describe(wait.thread).capitalize()} checks {flag}, but the other threads "
                "of its block do not wait for it. Put a barrier after the wait."
            )
        return None
