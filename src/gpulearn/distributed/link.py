"""One end of the socket between a rank and the referee."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
from typing import Any, NoReturn

from gpulearn.findings import Finding
from gpulearn.workers import wire


class Link:
    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (more := self.socket.recv(min(size - len(data), 1 << 20))):
                raise EOFError
            data += more
        return bytes(data)

    def send(self, **message: Any) -> None:
        self.socket.sendall(wire.encode(message))

    def receive(self) -> dict[str, Any]:
        return wire.decode(self._read)

    def ask(self, **message: Any) -> dict[str, Any]:
        self.send(**message)
        return self.receive()

    def finish(self, **message: Any) -> NoReturn:
        """A rank's last word. It stays until it is killed, or its peers would fail as well."""
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        with contextlib.suppress(EOFError, OSError):
            self.ask(**message)
        os._exit(0)

    def fail(self, finding: Finding) -> NoReturn:
        """No exception is raised, since the code could catch one."""
        self.finish(failed=finding.to_json(), unfinished=False)
