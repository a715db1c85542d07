"""A pretend device and clock, on which work is only queued, and only a wait lets time pass."""

import contextlib
import itertools
import math
import numbers
import sys
import time
import timeit
from dataclasses import dataclass
from unittest import mock

import torch

from gpulearn.grading.harness import broken_rule, host_counters, is_user_frame

# In pretend milliseconds.
LAUNCH, FIRST_CALL, EARLIER_WORK = 0.005, 300, 80
TICKS_A_MILLISECOND = {
    getattr(time, name + suffix): ticks
    for name in ("perf_counter", "monotonic", "time")
    for suffix, ticks in (("", 1e-3), ("_ns", 1e6))
}


@dataclass(frozen=True)
class Reading:
    calls: int  # of `work`, so far
    backlog: float  # the queued work that this reading comes too early for


class Pretence:
    def __init__(self, milliseconds):
        self.milliseconds, self.calls, self.readings = milliseconds, 0, []
        self._now = 1000.0
        self._idle_at = self._now + EARLIER_WORK
        self._syncs = host_counters()["syncs"]
        self._reached_at = {}  # for each event

    def _catch_up(self):
        """The emulator counts every way to wait, so none of them needs replacing."""
        syncs = host_counters()["syncs"]
        if syncs != self._syncs:
            self._syncs, self._now = syncs, max(self._now, self._idle_at)

    def work(self):
        self._catch_up()
        self._now += LAUNCH + (0 if self.calls else FIRST_CALL)
        earlier = 0 if self.calls else EARLIER_WORK  # which the slow first call must not hide
        self._idle_at = max(self._now + earlier, self._idle_at) + self.milliseconds
        self.calls += 1

    def _clock(self, real):
        def read():
            if not is_user_frame(sys._getframe(1)):
                return real()
            self._catch_up()
            self.readings.append(Reading(self.calls, max(self._idle_at - self._now, 0)))
            return type(real())(self._now * TICKS_A_MILLISECOND[real])

        return read

    def _event_methods(self):
        real_record = torch.cuda.Event.record

        def record(event, stream=None):
            real_record(event, stream)
            self._catch_up()
            self._reached_at[event] = max(self._now, self._idle_at)
            self.readings.append(Reading(self.calls, 0))

        def synchronize(event):
            self._now = max(self._now, self._reached_at.get(event, 0))

        def query(event):
            synchronize(event)  # as if it had been asked until it said yes
            return True

        def elapsed_time(start, end):
            self._catch_up()
            if not (start.enable_timing and end.enable_timing):
                raise ValueError("Both events must be created with argument 'enable_timing=True'.")
            if start not in self._reached_at or end not in self._reached_at:
                raise ValueError("Both events must be recorded before calculating elapsed time.")
            if max(self._reached_at[start], self._reached_at[end]) > self._now:
                raise broken_rule(
                    "elapsed_time was called while an event was still in the queue",
                    "On a GPU that raises an error. Wait for the end event first.",
                )
            return self._reached_at[end] - self._reached_at[start]

        return {method.__name__: method for method in (record, synchronize, query, elapsed_time)}

    @contextlib.contextmanager
    def installed(self, answers_names):
        """`from time import perf_counter` leaves a clock among the answer's own names."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.multiple(torch.cuda.Event, **self._event_methods()))
            for names in (vars(time), vars(timeit), answers_names):
                for name, value in list(names.items()):
                    if any(value is clock for clock in TICKS_A_MILLISECOND):
                        stack.callback(names.__setitem__, name, value)
                        names[name] = self._clock(value)
            yield


def check_readings(stretches):
    """Each stretch is two readings in a row, with calls of `work` between them."""
    for _, stop in stretches:
        if stop.backlog:
            raise broken_rule(
                "the clock was stopped while work was still in the queue",
                "work() returns once its work is queued, so this times the launches alone. "
                "Wait for the device before you read the clock.",
            )
    if not stretches[0][0].calls:
        raise broken_rule(
            "the first call of work was timed, with no warm-up",
            "A first call pays for loading and setting up. Make one before the timing starts.",
        )
    for start, _ in stretches:
        if start.backlog:
            raise broken_rule(
                f"the clock was started with {start.backlog:.0f} pretend ms of earlier work "
                "still in the queue",
                "That work is charged to your calls. The warm-up is only queued, like any other "
                "call, so wait for the device after it.",
            )


def check_arithmetic(answer, pretence, repeats):
    said = f"the result is {answer:.4g}, where one call takes {pretence.milliseconds} pretend ms"
    slips = [
        (1e-3, "that is the time in seconds", "There are 1,000 milliseconds in a second."),
        (1e3, "that is the time in microseconds", "elapsed_time gives milliseconds already."),
        (repeats, f"that is the time for all {repeats} calls", "Divide by repeats."),
        (
            repeats * 1e-3,
            f"that is the time for all {repeats} calls, in seconds",
            "Divide by repeats, and multiply by 1,000.",
        ),
    ]
    for factor, message, hint in slips:
        if math.isclose(answer, factor * pretence.milliseconds, rel_tol=0.02):
            raise broken_rule(f"{said}: {message}", hint)


def prepare(entry, milliseconds, repeats):
    def call():
        pretence = Pretence(milliseconds)
        with pretence.installed(getattr(entry, "__globals__", {})):
            answer = entry(pretence.work, repeats)
        if not pretence.calls:
            raise broken_rule("work was never called", "Call it with brackets: work().")
        pairs = itertools.pairwise(pretence.readings)
        stretches = [(start, stop) for start, stop in pairs if stop.calls > start.calls]
        if not stretches and len(pretence.readings) > 1:
            raise broken_rule(
                "work was not called between two readings of the clock",
                "The calls go after the first reading and before the second, with brackets: "
                "work().",
            )
        if not stretches:
            raise broken_rule(
                "the pretend clock was not read both before and after a call of work",
                "Call time.perf_counter() yourself, or record CUDA events. The check cannot "
                "follow other timers, and time.process_time() leaves out time spent asleep.",
            )
        is_number = isinstance(answer, numbers.Real)
        is_right = is_number and math.isclose(answer, milliseconds, rel_tol=0.02)
        # An answer may time its warm-up too, and throw that time away.
        if not is_right or pretence.calls == repeats:
            check_readings(stretches)
        if (timed := sum(stop.calls - start.calls for start, stop in stretches)) < repeats:
            raise broken_rule(
                f"only {timed} of the {repeats} calls were timed",
                "Real times vary from call to call, so time all of them.",
            )
        if is_number and not is_right:
            check_arithmetic(answer, pretence, repeats)
        return answer

    return call
