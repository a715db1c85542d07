"""The warm parent: imports the libraries once, and forks a child for each job.

It is started afresh, so it holds nothing of the grader's, and it never runs a learner's code.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import select
import signal
import socket
import sys
import traceback
from typing import Any

import psutil

from gpulearn.frontends import import_hooks
from gpulearn.workers import child, other_user, prctl


def _end_descendants(pid: int | None) -> int | None:
    """Kill the child and all that it started, and give its exit status. Orphans come back to us."""
    status = None
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        ended, code = os.wait()
        status = os.waitstatus_to_exitcode(code) if ended == pid else status
    other_user.remove_leftovers()
    return status


def _fork(control: socket.socket, descriptors: list[int], folder: str, emulated: bool) -> int:
    channel, output, stack = descriptors
    sys.stdout.flush()
    pid = os.fork()
    if pid == 0:
        try:
            control.close()
            folder = other_user.become_if_asked(folder)  # first, since it clears the death signal
            prctl.ask(prctl.SET_PDEATHSIG, signal.SIGKILL)
            child.serve(channel, output, folder, emulated, stack)
        finally:
            os._exit(1)
    for descriptor in descriptors:
        os.close(descriptor)
    return pid


def _wait_briefly(pid: int) -> None:
    """A child that closed its channel is about to exit, and its own status is worth having."""
    with contextlib.suppress(OSError), os.fdopen(os.pidfd_open(pid)) as handle:
        select.select([handle], [], [], 1)


def serve(control: socket.socket, emulated: bool) -> None:
    prctl.ask(prctl.SET_CHILD_SUBREAPER, 1)
    if emulated:
        import_hooks.install()
    warm: set[str] = set()
    pid = None
    try:
        while (received := socket.recv_fds(control, 1 << 16, 3))[0]:
            request, descriptors = json.loads(received[0]), received[1]
            reply: dict[str, Any]
            if "end" in request:
                if request["end"] == "gently" and pid:
                    _wait_briefly(pid)
                reply = {"status": _end_descendants(pid)}
                pid = None
            elif "stack" in request:
                if pid:  # it has not been reaped, so the number is still its own
                    os.kill(pid, signal.SIGUSR1)
                reply = {}
            else:
                if emulated and request["language"] not in warm:
                    import_hooks.warm_up(request["language"])
                    warm.add(request["language"])
                    gc.freeze()  # or each child's first collection would copy every page
                pid = _fork(control, descriptors, request["folder"], emulated)
                reply = {"pid": pid}
            control.send(json.dumps(reply).encode())
    except Exception:
        with contextlib.suppress(OSError):
            control.send(json.dumps({"error": traceback.format_exc(-3)[-4000:]}).encode())
    finally:
        _end_descendants(None)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), emulated=sys.argv[2] == "emulator")
    os._exit(0)  # nothing is left to save, and the libraries take long to unload
