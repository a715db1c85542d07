"""The warm parent inside bubblewrap. It is told a language and limits, and never sees an answer."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import json
import os
import re
import resource
import signal
import socket
import sys
from pathlib import Path
from typing import NoReturn

from gpulearn.workers.sandbox import syscalls
from gpulearn.workers.sandbox.cell import Limits
from gpulearn.workers.sandbox.keeper import Keeper
from gpulearn.workers.sandbox.mounts import SCRATCH

_NOBODY, _DETACH = 65534, 2
_TASKS = ("gpulearn.grading.tasks", "gpulearn.grading.rank_tasks")  # or each child would load them


def _stop_being_root() -> None:
    """Root is exempt from the limit on processes, and owns too much even without capabilities."""
    # bubblewrap covers parts of /proc from root. While it does, no cell may mount its own.
    for line in reversed(Path("/proc/self/mounts").read_text().splitlines()):
        if (place := line.split()[1]).startswith("/proc/"):
            syscalls.call("umount2", place.encode(), _DETACH)
    os.chown(SCRATCH, _NOBODY, _NOBODY)
    os.setgroups([])
    os.setresgid(_NOBODY, _NOBODY, _NOBODY)
    os.setresuid(_NOBODY, _NOBODY, _NOBODY)
    syscalls.prctl(syscalls.SET_DUMPABLE, 1)  # or its own files in /proc would stay root's


@functools.cache
def _warm_up(language: str) -> None:
    from gpulearn.frontends import import_hooks

    import_hooks.install()
    import_hooks.warm_up(language)
    for name in _TASKS:
        importlib.import_module(name)
    if shared := re.search(r"^\S+ .w.s .*", Path("/proc/self/maps").read_text(), re.MULTILINE):
        raise RuntimeError(f"a library has memory that all answers would share: {shared[0]}")
    gc.freeze()  # or each child's first collection would copy every page


def _keep(limits: Limits, grader: int, channel: int, output: int, stack: int) -> NoReturn:
    from gpulearn.workers import child

    with socket.socket(fileno=grader) as link:
        try:
            work = functools.partial(child.serve, channel, output, SCRATCH, True, stack)
            Keeper(limits, [channel, output, stack], work).serve(link)
        except Exception as error:
            link.send(json.dumps({"error": str(error)}).encode())
        finally:
            os._exit(0)  # and the cell ends with its keeper


def serve(control: socket.socket) -> None:
    while (received := socket.recv_fds(control, 1 << 16, 4))[0]:
        request, descriptors = json.loads(received[0]), received[1]
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        _warm_up(request["language"])
        if os.fork() == 0:
            control.close()
            _keep(Limits(**request["limits"]), *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def main(argument: str) -> None:
    if os.getuid() == 0:
        _stop_being_root()
    syscalls.prctl(syscalls.SET_DEATH_SIGNAL, signal.SIGKILL)
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]  # the grader may have been holding back
    resource.setrlimit(resource.RLIMIT_DATA, (hard, hard))
    if argument != "probe":
        serve(socket.socket(fileno=int(argument)))
        return
    importlib.import_module("gpulearn.workers.code")  # as nobody, who may be unable to read it
    if (status := Keeper(Limits(), [], lambda: os._exit(0)).end(patience=60)) != 0:
        sys.exit(f"a trial process ended with status {status}")


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)  # this is the namespace's first process, so all the others end now
