"""Starts warm parents, and asks them for children."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from gpulearn import platforms
from gpulearn.workers import other_user

IN_WORKER = "GPULEARN_IN_WORKER"
START_SECONDS = 300  # a first import from a cold disk can be this slow
# These would put a library's own simulator in the place of its compiler.
_UNSET = ("TRITON_INTERPRET", "NUMBA_ENABLE_CUDASIM", "NUMBA_DISABLE_CUDA", "NUMBA_DISABLE_JIT")


class WorkerFaultError(Exception):
    """A fault of ours, or of the installation. Never the learner's."""


def settings(emulated: bool) -> dict[str, str]:
    """The variables that a warm parent is given."""
    device = "emulator" if emulated else "gpu"
    names = {IN_WORKER: "1", "GPULEARN_DEVICE": device, "PYTHONHASHSEED": "0"}
    names |= {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", "MPLBACKEND": "agg"}
    if emulated:  # threads do not survive a fork
        names |= {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
        names["CUDA_VISIBLE_DEVICES"] = ""
    return names


class WarmParent:
    """One child at a time. The parent ends, and ends its children, when this process does."""

    def __init__(self, emulated: bool) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.settimeout(START_SECONDS)
        device = "emulator" if emulated else "gpu"
        environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
        environment |= settings(emulated)
        with theirs:
            self._process = subprocess.Popen(
                # -P: a workspace has folders named numba, triton and cuda.
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "gpulearn.workers.parent",
                    str(theirs.fileno()),
                    device,
                ],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        atexit.register(self.close)

    @property
    def is_alive(self) -> bool:
        return self._control.fileno() >= 0 and self._process.poll() is None

    def _ask(self, request: dict[str, Any], descriptors: Sequence[int] = ()) -> dict[str, Any]:
        try:
            socket.send_fds(self._control, [json.dumps(request).encode()], descriptors)
            reply: dict[str, Any] = json.loads(self._control.recv(1 << 16))
        except (OSError, ValueError):
            reply = {"error": "it stopped answering"}
        except BaseException:  # an interrupt would leave a reply unread
            self.close()
            raise
        if "error" in reply:
            self.close()
            raise WorkerFaultError(f"the worker could not start: {reply['error']}")
        return reply

    def fork(self, language: str, folder: str, descriptors: Sequence[int]) -> int:
        """Start a child with its channel, its output and a file for its stack. Return its pid."""
        return int(self._ask({"language": language, "folder": folder}, descriptors)["pid"])

    def ask_for_stack(self) -> None:
        """Have the child write its stack. It may be another user's, which only root can signal."""
        with contextlib.suppress(WorkerFaultError):
            self._ask({"stack": True})

    def end_child(self, *, gently: bool) -> int | None:
        """The child's exit status, negative for a signal. None if the parent has gone too."""
        try:
            status: int | None = self._ask({"end": "gently" if gently else "now"})["status"]
        except WorkerFaultError:
            return None
        return status

    def close(self) -> None:
        self._control.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        with contextlib.suppress(PermissionError):  # it is root's, and this process no longer is
            self._process.kill()
            self._process.wait()


_parents: dict[tuple[int, bool], WarmParent] = {}


def warm_parent(emulated: bool) -> WarmParent:
    """This process's parent for that device. One that has died is replaced."""
    key = os.getpid(), emulated
    if key not in _parents or not _parents[key].is_alive:
        if obstacle := platforms.obstacle():
            raise WorkerFaultError(obstacle)
        if other_user.VARIABLE in os.environ and os.geteuid() != 0:
            raise WorkerFaultError("the fork server has died, and only root can start another")
        _parents[key] = WarmParent(emulated)
    return _parents[key]
