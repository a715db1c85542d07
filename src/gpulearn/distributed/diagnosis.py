"""Says why the ranks stopped, or would stop on NCCL: a failure, a mismatch or a deadlock."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from gpulearn.distributed.matching import Call, Exchange, Ledger, ranks_named
from gpulearn.findings import Finding, Kind, Location, distinct

# Says why the ranks stopped: a failure, calls that do not match, or a deadlock.

ALL_SEND = (
    "A send is not over until its receiver has asked for it. Hand the send and the receive to "
    "dist.batch_isend_irecv together, and then wait for both."
)
ALL_RECEIVE = (
    "These ranks all wait to receive first, so none reaches its send. Hand the send "
    "and the receive to dist.batch_isend_irecv together, and then wait for both."
)
UNPAIRED = (
    "Sends and receives have been started, but they do not pair up. A send names its receiver, and "
    "a receive names its sender: a rank that sends to its right receives from its left."
)
OTHER_TAG = "A send and its receive must name each other's ranks, and have the same tag."
ONE_LEFT = "Count the calls on each side. Every send needs one receive, and every receive one send."
NOT_JOINED = "Every rank of the group must make the same collective calls, in the same order."
OTHER_SIZE = (
    "A message carries no shape. The receiver must work out the size and type of what is coming, "
    "and offer a tensor that is just the same."
)


def diagnose(
    ledger: Ledger, failures: Mapping[int, Finding], returned: Collection[int]
) -> list[Finding]:
    """Ranks that only wait for one that has failed are not mentioned."""
    mismatches = [_mismatch(it) for it in ledger.exchanges if not it.is_agreed]
    causes = _by_cause(failures) + distinct(mismatches)
    return causes or ([_deadlock(ledger, returned)] if ledger.waiting else [])


def _by_cause(failures: Mapping[int, Finding]) -> list[Finding]:
    groups: dict[object, list[int]] = defaultdict(list)
    for rank, finding in sorted(failures.items()):
        groups[finding.cause].append(rank)
    findings = []
    for first, *others in groups.values():
        finding = failures[first]
        who = ranks_named([first, *others])
        if any(failures[rank].message != finding.message for rank in others):
            who = f"rank {first} (and likewise on {ranks_named(others)})"
        findings.append(replace(finding, message=f"on {who}: {finding.message}"))
    return findings


def noted(notes: Iterable[tuple[tuple[Location, ...], str]]) -> tuple[Location, ...]:
    """Neighbours on one line share a copy of its text."""
    places = [replace(at, note=note) for place, note in notes for at in place]
    return tuple(
        replace(at, text="") if after and (after.file, after.line) == (at.file, at.line) else at
        for at, after in zip(places, [*places[1:], None], strict=False)
    )


def _mismatch(exchange: Exchange) -> Finding:
    one = exchange.first
    other = next(
        call
        for rank, call in sorted(exchange.calls.items())
        if not Exchange({one.rank: one, rank: call}).is_agreed
    )
    places = noted((it.place, f"rank {it.rank} calls {it.name}") for it in (one, other))
    if one.is_message:
        message = f"rank {one.rank} sends {one.terms}, but rank {other.rank} expects {other.terms}"
        return Finding(Kind.BAD_ARGUMENT, message, places, OTHER_SIZE)
    if one.kind != other.kind:
        message = f"rank {one.rank} calls {one.name} where rank {other.rank} calls {other.name}"
        return Finding(Kind.DEADLOCK, message, places, NOT_JOINED)
    message = f"in {one.name}, rank {one.rank} has {one.terms}, but rank {other.rank} {other.terms}"
    return Finding(Kind.BAD_ARGUMENT, message, places, "All the ranks must give the same.")


def waits_for(call: Call, missing: Iterable[int]) -> str:
    deed = {"send": "receive", "recv": "send"}.get(call.kind, f"call {call.name}")
    tag = f" with tag {call.tag}" if call.tag else ""
    return f"rank {call.rank} waits for {ranks_named(missing)} to {deed}{tag}"


def _why_unpaired(ledger: Ledger) -> str:
    """Goes by every message that lacks its other side, whether or not it is being waited for."""
    lone = [it.first for it in ledger.exchanges if it.missing and it.first.is_message]
    kinds = {call.kind for call in lone}
    if len(kinds) == 1:
        return ALL_SEND if "send" in kinds else ALL_RECEIVE
    return OTHER_TAG if len({call.tag for call in lone}) > 1 else UNPAIRED


def _deadlock(ledger: Ledger, returned: Collection[int]) -> Finding:
    waits = sorted(ledger.waiting.items())
    calls = [wait.exchange.calls[rank] for rank, wait in waits]
    gone = {rank for _, wait in waits for rank in wait.exchange.missing if rank in returned}
    chain = ", ".join(
        f"rank {rank}{' waits' * (not n)} for {ranks_named(wait.exchange.missing)}"
        for n, (rank, wait) in enumerate(waits)
    )
    message = f"no rank can go on: {chain}"
    if gone:
        message += f", and {ranks_named(gone)} {'have' if len(gone) > 1 else 'has'} returned"
    if not all(call.is_message for call in calls):
        hint = NOT_JOINED
    elif gone:
        hint = ONE_LEFT
    else:
        hint = _why_unpaired(ledger)
    places = noted(
        (wait.place, waits_for(call, wait.exchange.missing))
        for call, (_, wait) in zip(calls, waits, strict=True)
    )
    return Finding(Kind.DEADLOCK, message, places, hint)


# Replays a finished run as NCCL may run it, to find a schedule that only gloo would finish.
#
# NCCL's calls are kernels on a stream. One does not start until the one before it has ended, even
# if it came from `isend`. Only the calls of one batch go on side by side.

MESSAGE = "gloo finishes this, but NCCL can hang on it: it runs a rank's calls one after another"
HINT = (
    "Calls that must be under way together belong in one dist.batch_isend_irecv. Apart, they "
    "finish only if the library happens to buffer a send."
)


def stall_in_order(exchanges: Sequence[Exchange]) -> Finding | None:
    exchange_of = {call: it for it in exchanges for call in it.calls.values()}
    queues: dict[int, deque[list[Call]]] = defaultdict(deque)
    in_order = sorted(exchange_of, key=lambda call: (call.rank, call.number))
    for (rank, _), batch in itertools.groupby(in_order, lambda call: (call.rank, call.batch)):
        queues[rank].append(list(batch))
    started = {call for queue in queues.values() for call in queue[0]}

    def behind(call: Call) -> list[int]:
        return [rank for rank, it in exchange_of[call].calls.items() if it not in started]

    while ended := [it for it in queues.values() if it and not any(map(behind, it[0]))]:
        for queue in ended:
            queue.popleft()
            started.update(queue[0] if queue else ())
    stuck = [next(filter(behind, queue[0])) for queue in queues.values() if queue]
    places = noted((call.place, waits_for(call, behind(call))) for call in stuck)
    return Finding(Kind.DEADLOCK, MESSAGE, places, HINT, "advice") if stuck else None
