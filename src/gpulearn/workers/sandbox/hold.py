"""The grader's hold on a child in the sandbox. No path or pid from inside is ever used."""

from __future__ import annotations

import contextlib
import json
import socket
from dataclasses import asdict
from typing import Any

from gpulearn.findings import Finding, Kind
from gpulearn.workers.clock import Usage
from gpulearn.workers.forks import START_SECONDS, WorkerFaultError
from gpulearn.workers.holds import MAX_STACK_BYTES
from gpulearn.workers.sandbox.cell import Limits
from gpulearn.workers.sandbox.launcher import sandboxed_parent
from gpulearn.workers.sandbox.syscalls import FROM_OUTSIDE

LIMITS = Limits()
KILLED = (
    "the answer's process was killed from outside, perhaps because the machine ran out of memory"
)


class SandboxHold:
    def __init__(self, language: str, channel: int, output: int) -> None:
        self.breach: Finding | None = None
        self._parent, self._limits = sandboxed_parent(), LIMITS
        self._keeper, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._stack, writing = socket.socketpair()
        self._keeper.settimeout(START_SECONDS)
        with theirs, writing:
            request = json.dumps({"language": language, "limits": asdict(self._limits)})
            self._parent.ask(request.encode(), [theirs.fileno(), channel, output, writing.fileno()])
        try:
            self._ask(b"")
        except BaseException:
            self._keeper.close()
            self._stack.close()
            raise

    def _ask(self, request: bytes) -> dict[str, Any]:
        try:
            if request:
                self._keeper.send(request)
            state: dict[str, Any] = json.loads(self._keeper.recv(1 << 16))
        except (OSError, ValueError):
            self._keeper.close()
            self._parent.close()  # so that the next answer is sure of a new one
            state = {"error": self._parent.last_words}
        if "error" in state:
            raise WorkerFaultError(f"the sandbox stopped ({state['error']})")
        if state["is_over"]:
            size = f"{self._limits.memory_bytes / (1 << 30):g} GiB"
            message = f"the code's processes together took more than {size} of memory"
            hint = "Look for a list that keeps growing, or an array far larger than the input."
            self.breach = Finding(Kind.OUT_OF_MEMORY, message, (), hint)
        return state

    def usage(self) -> Usage | None:
        usage = self._ask(b"look")["usage"]
        return Usage(*usage) if usage else None

    def ask_for_stack(self) -> None:
        self._ask(b"stack")

    def stack(self) -> str:
        flags = socket.MSG_DONTWAIT | socket.MSG_PEEK
        with contextlib.suppress(OSError):
            return self._stack.recv(MAX_STACK_BYTES, flags).decode(errors="replace")
        return ""

    def end(self, *, gently: bool) -> int | None:
        status: int | None = self._ask(b"end gently" if gently else b"end")["status"]
        if status and -status in FROM_OUTSIDE and not self.breach:
            raise WorkerFaultError(KILLED)
        return status

    def close(self) -> None:
        with self._keeper, self._stack, contextlib.suppress(WorkerFaultError):
            if self._keeper.fileno() >= 0:
                self._ask(b"end")
