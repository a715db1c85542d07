"""The grader's end of one child: gives it tasks, serves its launches, and outlives it."""

from __future__ import annotations

import contextlib
import os
import re
import select
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from gpulearn.findings import Finding, Kind, Location, UsageError
from gpulearn.workers import wire
from gpulearn.workers.code import Code
from gpulearn.workers.forks import WorkerFaultError
from gpulearn.workers.holds import Hold, PlainHold
from gpulearn.workers.mirror import Mirror, TooManyLaunchesError
from gpulearn.workers.sandbox.hold import SandboxHold

CPU_SECONDS = 20.0  # for one task, not counting the emulator or the compilers
COMPILE_SECONDS = 600.0  # for all of a child's tasks, apart from that
WALL_FACTOR = 3  # times that, asleep or waiting. Time spent in line for a core does not count
PATIENCE_FACTOR = 90  # times that, in all. Then it is the machine that has failed
POLL_SECONDS = 0.2
MAX_OUTPUT = 16 << 10


class AnswerError(Exception):
    """The learner's code raised, crashed, exited or ran out of time."""

    def __init__(self, finding: Finding, *, unfinished: bool = False) -> None:
        super().__init__(finding.message)
        self.finding, self.unfinished = finding, unfinished


def cpu_limit() -> float:
    text = os.environ.get("GPULEARN_TIME_LIMIT") or str(CPU_SECONDS)
    with contextlib.suppress(ValueError):
        if 0 < float(text) < float("inf"):
            return float(text)
    raise UsageError(
        f"GPULEARN_TIME_LIMIT is {text!r}. Set it to a number of seconds, or unset it."
    )


class Worker:
    """`code` is only for naming the line that was running when the child stopped."""

    def __init__(
        self,
        language: str,
        code: Code = (),
        *,
        emulated: bool = True,
        seconds: float | None = None,
        sandboxed: bool = False,
    ) -> None:
        self.mirror, self._code, self._seconds = Mirror(), code, seconds or cpu_limit()
        self.on_tally: Callable[[Any], None] = lambda entry: None  # gets the host's counts
        self._output, self._dropped = bytearray(), False
        self._taken = 0
        self._compile_seconds, self._compilations = 0.0, 0
        with contextlib.ExitStack() as stack:
            self._socket, theirs = map(stack.enter_context, socket.socketpair())
            self._printed, printing = map(stack.enter_context, socket.socketpair())
            ends = theirs.fileno(), printing.fileno()
            self._hold: Hold = (
                SandboxHold(language, *ends) if sandboxed else PlainHold(language, *ends, emulated)
            )
            stack.callback(self._hold.close)
            theirs.close()
            printing.close()
            self._socket.setblocking(False)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def output(self) -> str:
        """What the code printed, up to a limit."""
        return self._output.decode(errors="replace") + "\n[more was cut]" * self._dropped

    def new_output(self) -> str:
        """Return what the code has printed since this was last called."""
        text, self._taken = self._output[self._taken :].decode(errors="replace"), len(self._output)
        return text + ("\n[more was cut]" if text and self._dropped else "")

    def call(self, task: Callable[..., Any], **arguments: Any) -> Any:
        usage = self._hold.usage()
        self._counted = usage.cpu_seconds if usage else 0.0
        self._python_seconds = self._idle = self._waited = self._unjudged = 0.0
        self._is_compiling = False
        try:
            self._send({"task": f"{task.__module__}:{task.__name__}", "arguments": arguments})
            while {"launch", "compiling", "tally"} & (message := wire.decode(self._read)).keys():
                if "launch" in message:
                    self._send(self.mirror.serve(message))
                elif "tally" in message:
                    self.on_tally(message["tally"])
                else:
                    self._keep_time()
                    self._is_compiling = message["compiling"] is True
                    self._compilations += self._is_compiling
            return _result(message)
        except TooManyLaunchesError as error:
            finding = error.finding
        except wire.WireError as error:
            finding = Finding(Kind.EXCEPTION, f"the answer's process sent the grader {error}")
        except TimeoutError:
            finding = self._overtime()
        except (EOFError, ConnectionError):
            finding = self._death()
        self._hold.end(gently=False)
        raise AnswerError(self._hold.breach or finding)

    def _send(self, message: dict[str, Any]) -> None:
        data = memoryview(wire.encode(message))
        while data:
            self._wait_for(select.POLLOUT)
            with contextlib.suppress(BlockingIOError):
                data = data[self._socket.send(data) :]

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            self._wait_for(select.POLLIN)
            with contextlib.suppress(BlockingIOError):
                data += (more := self._socket.recv(min(size - len(data), 1 << 20)))
                if not more:
                    raise EOFError
        return bytes(data)

    def _wait_for(self, event: int) -> None:
        """Until the channel is ready. Meanwhile, take what is printed and keep the time."""
        watched = select.poll()
        watched.register(self._socket, event)
        watched.register(self._printed, select.POLLIN)
        while True:
            started = time.monotonic()
            ready = dict(watched.poll(1000 * max(POLL_SECONDS - self._unjudged, 0)))
            # First, so that the output is whole when a reply comes.
            if self._printed.fileno() in ready and not self._take_output():
                watched.unregister(self._printed)
            # Any longer, and it was this process that was kept waiting.
            self._unjudged += min(time.monotonic() - started, POLL_SECONDS)
            is_ready = self._socket.fileno() in ready
            # A process that the child started may hold the channel open.
            if self._unjudged >= POLL_SECONDS and not self._keep_time() and not is_ready:
                raise EOFError
            if is_ready:
                return

    def _take_output(self) -> bool:
        try:
            printed = self._printed.recv(1 << 20, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return True
        room = MAX_OUTPUT - len(self._output)
        self._output += printed[:room]
        self._dropped |= len(printed) > room
        return bool(printed)

    def _keep_time(self) -> bool:
        """Raises if the time is up, and says whether the child lives."""
        span, self._unjudged = self._unjudged, 0.0
        if (usage := self._hold.usage()) is None:
            return False
        used, self._counted = max(usage.cpu_seconds - self._counted, 0), usage.cpu_seconds
        if self._is_compiling:
            self._compile_seconds += used
        else:
            self._python_seconds += used
            self._waited += span
        self._idle += 0 if usage.is_busy else span
        is_over = self._python_seconds > self._seconds or self._idle > WALL_FACTOR * self._seconds
        if is_over or self._is_over_compile_limit:
            raise TimeoutError
        if self._waited > PATIENCE_FACTOR * self._seconds:
            raise WorkerFaultError("the machine was too busy to give the answer its CPU time")
        return True

    @property
    def _is_over_compile_limit(self) -> bool:
        return self._compile_seconds > max(COMPILE_SECONDS, self._seconds)

    def _last_line(self) -> tuple[Location, ...]:
        return last_line(self._hold.stack(), self._code)

    def _overtime(self) -> Finding:
        self._hold.ask_for_stack()
        for _ in range(20):  # the child needs a core to answer
            time.sleep(0.1)
            if place := self._last_line():
                break
        if self._is_over_compile_limit:
            message = (
                f"compile time limit: the compilers used {self._compile_seconds:.0f} s of CPU "
                f"time, and were still working on compilation {self._compilations}"
            )
            hint = (
                "Unroll less, use smaller tiles or fewer autotune configurations, and define each "
                "kernel once, outside any loop."
            )
            return Finding(Kind.COMPILE_ERROR, message, place, hint)
        message = "the Python code was still running when its time ran out"
        hint = (
            f"One call may take {self._seconds:g} s of CPU time, not counting its kernels and "
            "compilers. Look for a loop that never ends, or a wait."
        )
        return Finding(Kind.ENDLESS_LOOP, message, place, hint)

    def _death(self) -> Finding:
        status = self._hold.end(gently=True)
        return Finding(Kind.EXCEPTION, cause_of_death(status), self._last_line())


def cause_of_death(status: int | None) -> str:
    if status is not None and status >= 0:
        return f"the code ended its own process, with status {status}"
    cause = signal.strsignal(-status) if status else "killed"
    return f"the process running the code died ({cause})"


def last_line(text: str, code: Code) -> tuple[Location, ...]:
    """The innermost line of the code, in what faulthandler wrote."""
    # faulthandler writes non-ASCII characters as escapes.
    chunks = {it.file.encode("ascii", "backslashreplace").decode(): it for it in code}
    for file, line in re.findall(r'^  File "(.*)", line (\d{1,9})', text, re.MULTILINE):
        if chunk := chunks.get(file):
            source = "".join(chunk.text.split("\n")[int(line) - 1 : int(line)])
            return (Location(chunk.file, int(line), "was running", source.strip()),)
    return ()


def _result(message: dict[str, Any]) -> Any:
    if "fault" in message:
        raise WorkerFaultError(str(message["fault"]))
    try:
        if "raised" in message:
            finding = replace(Finding.from_json(message["raised"]), severity="error")
            raise AnswerError(finding, unfinished=bool(message["unfinished"]))
        return message["result"]
    except (KeyError, TypeError, ValueError, OverflowError):
        raise wire.WireError("a garbled reply") from None
