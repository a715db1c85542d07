"""Supplies `work`, follows the streams, and asks whether each copy was free to overlap a kernel."""

from dataclasses import dataclass, replace

import torch

from gpulearn.device.emulated import current_device
from gpulearn.frontends.torch.placement import is_on_device
from gpulearn.frontends.torch.stream_order import region_of
from gpulearn.grading.harness import Finding, Kind, broken_rule, report
from gpulearn.sanitizer.streams import HOST, BufferView, Schedule, stream_name

EXCUSED = 2  # at each end of the pipeline


@dataclass(frozen=True)
class Turn:
    """One call of `work`. Its kernels are the steps from `first` up to `end`."""

    chunk: BufferView
    result: BufferView
    first: int
    end: int


def find(steps, kind, on_device, on_host):
    """A copy is known by its end on the device, or by its other end if the chunk was moved."""
    copies = [step for step in steps if step.kind == kind]
    for region in (on_device, on_host):
        for copy in copies:
            if any(map(region.meets, copy.reads + copy.writes)):
                return copy
    return None


def obstacle(order, copy, kernel):
    """Why the two cannot overlap: a few words, the line of any wait, and a hint."""
    earlier, later = (kernel, copy) if kernel.ends_by(copy.clock) else (copy, kernel)
    wait = order.wait_between(earlier, later)
    if wait and wait.waiter == HOST:
        hint = (
            "The host can queue nothing while it waits. Give each copy non_blocking=True and "
            "pinned memory, and synchronize only after the loop."
        )
        return "the host waits for one before it queues the other", wait.place, hint
    if copy.is_pageable:
        hint = "Copy straight from `x` and into `out`. A clone, or a new tensor, is not pinned."
        return "its end on the host is not pinned", None, hint
    if copy.stream == kernel.stream:
        hint = "A stream does one thing at a time. Work that is to overlap needs two."
        return f"both are on {stream_name(copy.stream)}", None, hint
    hint = (
        "wait_stream waits for everything that is queued on the other stream so far. Ask only for "
        "the waits that each step needs. If uploads and downloads share a stream, each is also "
        "held up by what the other waits for."
    )
    return (
        f"{stream_name(later.stream)} waits for {stream_name(earlier.stream)}",
        wait and wait.place,
        hint,
    )


def judge(order, number, kind, copy, neighbours):
    """`neighbours` are the kernels that it might overlap, the nearest first."""
    whose = "previous" if kind == "upload" else "next"
    said = f"the {kind} of chunk {number} cannot overlap the work on the {whose} chunk"
    if copy is None:
        hint = "Copy each chunk by itself, straight from `x` and into `out`."
        return Finding(Kind.OVER_BUDGET, f"{said}: it has no copy of its own", hint=hint)
    if not copy.is_pageable and any(map(copy.may_overlap, neighbours)):
        return None
    why, wait, hint = obstacle(order, copy, neighbours[0])
    places = {copy.place: f"the {kind}"} | ({wait: "the wait"} if wait != copy.place else {})
    places = tuple(replace(at, note=note) for at, note in places.items() if at)
    return Finding(Kind.OVER_BUDGET, f"{said}: {why}", places, hint)


def first_held_back(order, turns, x_chunks, out_chunks):
    steps = order.steps
    kernels = [steps[turn.first : turn.end] for turn in turns]
    for n, turn in list(enumerate(turns))[EXCUSED:]:
        upload = find(reversed(steps[: turn.first]), "upload", turn.chunk, region_of(x_chunks[n]))
        earlier = [step for work in reversed(kernels[:n]) for step in work]
        if finding := judge(order, n, "upload", upload, earlier):
            return finding
    for n, turn in enumerate(turns[:-EXCUSED]):
        download = find(steps[turn.end :], "download", turn.result, region_of(out_chunks[n]))
        later = [step for work in kernels[n + 1 :] for step in work]
        if finding := judge(order, n, "download", download, later):
            return finding
    return None


def check_order(steps, turns, source, chunks):
    """Raise if a call of `work` was given an upload of other rows than its own."""
    for n, (turn, rows) in enumerate(zip(turns, chunks, strict=True)):
        writers = (
            step
            for step in reversed(steps[: turn.first])
            if any(map(turn.chunk.meets, step.writes))
        )
        reads = next((writer.reads for writer in writers), ())
        if any(map(region_of(source).meets, reads)) and not any(map(region_of(rows).meets, reads)):
            raise broken_rule(
                f"call {n} of work was not given chunk {n}", "Take the chunks in order."
            )


def prepare(entry, x, weight, size, on_side_stream):
    source, out, staged = x.pin_memory(), torch.full_like(x, torch.nan).pin_memory(), weight.cuda()
    device, is_emulated = current_device(), is_on_device(staged)

    def call():
        turns, weights = [], None

        def work(chunk):
            if not (isinstance(chunk, torch.Tensor) and chunk.is_cuda):
                raise broken_rule("work was not given a tensor on the device", "Upload it first.")
            if not is_emulated:
                return torch.tanh(chunk @ weights)
            if len(chunk) > size:
                raise broken_rule(f"work was given {len(chunk)} rows, and size is {size}")
            first = len(order.steps)
            result = torch.tanh(chunk @ weights)
            turns.append(Turn(region_of(chunk), region_of(result), first, len(order.steps)))
            return result

        if not is_emulated:
            weights = staged.clone()
            entry(source, out, work, size)
            return out
        races = []
        device.schedule = Schedule(races.append)
        order = device.schedule.order
        try:
            if on_side_stream:
                torch.cuda.set_stream(torch.cuda.Stream())
            weights = staged.neg().neg_()  # operators that no answer has a use for
            entry(source, out, work, size)
            torch.cuda.set_stream(torch.cuda.default_stream())
            before_return = len(races)
            out.sum()
        finally:
            device.schedule = None
        if len(turns) != len(chunks := source.split(size)):
            raise broken_rule(f"work was called {len(turns)} times, for {len(chunks)} chunks")
        check_order(order.steps, turns, source, chunks)
        if not torch.equal(source, x):
            raise broken_rule("`x` was changed")
        for race in races[:before_return]:
            report(about_weights(race) if "`neg" in race.message else race)
        for race in races[before_return:]:
            report(replace(race, message="`out` may be incomplete when your function returns"))
        if held_back := first_held_back(order, turns, chunks, out.split(size)):
            report(held_back)
        return out

    return call


def about_weights(race):
    return replace(
        race,
        message="`work` may read its weights before the caller's stream has made them",
        hint="A new stream starts at once, whatever is queued on others. Have it wait for the "
        "stream that was current when you were called.",
    )
