"""Runs a platform's grading in a process that has no privileges, and within the time limit.

A platform starts its grader as root. Nothing that a student wrote is handled with those rights:

    supervisor        root        sets permissions, keeps the time, and returns the results
    └ grader          its own id  reads the submission, parses and emulates PTX, and runs ptxas
      └ fork server   root        imports the libraries, and never sees an answer or its messages
        └ answer      another id  cannot enter the folder with the secret and the results

With a sandbox, the grader starts the fork server inside it, and only the supervisor is root.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import psutil

from gpulearn.findings import UsageError
from gpulearn.workers import WorkerFaultError, fork_server, linux

GRADER_USER = 61_199  # these ids are in a range that no account is given
_ANSWERS_USER = 61_200 + os.getpid() % 4000


def run_unprivileged(
    task: Callable[[], str], root: Path, *, sandboxed: bool, seconds: float | None = None
) -> str:
    """Return the text that `task` returns in the grader's process, or raise if it fails.

    Meanwhile, that process may read all that is under `root`, and answers may read none of it.
    """
    with contextlib.ExitStack() as stack:
        if os.geteuid() == 0:
            stack.enter_context(_readable_only_by_grader(root))
            stack.enter_context(_lent_to_grader(Path.home(), stat.S_IXGRP))
            stack.callback(_kill_answers)  # before the folders open again
        elif not sandboxed:
            print("gpulearn: not root, so answers have the grader's rights.", file=sys.stderr)
        reply = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8"))
        context = multiprocessing.get_context("fork")
        grader = context.Process(target=_serve, args=(task, root, reply, sandboxed))
        grader.start()
        stack.callback(grader.join)
        stack.callback(grader.kill)
        grader.join(seconds)
        if grader.exitcode is None:
            raise UsageError(f"grading was stopped after {seconds:g} s, ahead of the time limit")
        reply.seek(0)
        if grader.exitcode:
            raise UsageError(reply.read() or f"the grader ended with status {grader.exitcode}")
        return reply.read()


def _serve(task: Callable[[], str], root: Path, reply: IO[str], sandboxed: bool) -> None:
    """Write what `task` returns, or else why it failed. It is text, since root trusts no pickle."""
    with reply:
        try:
            if os.geteuid() == 0:
                _drop_privileges(sandboxed)
                _require_readable(root, Path(os.__file__), Path(psutil.__file__), Path(__file__))
            linux.die_with_parent()  # last, since a change of id clears it
            reply.write(task())
        except (UsageError, WorkerFaultError, OSError) as error:
            reply.write(str(error).encode(errors="replace").decode())
            sys.exit(1)


def _drop_privileges(sandboxed: bool) -> None:
    if not sandboxed:
        fork_server.isolate_as_user(_ANSWERS_USER)
    # Apart from root's caches, so that the fork server loads nothing that the grader wrote.
    (home := Path.home() / ".gpulearn-grader").mkdir(0o700, exist_ok=True)
    os.chown(home, GRADER_USER, GRADER_USER)
    os.environ.update(HOME=str(home), GPULEARN_CACHE=str(home / "cache"))
    os.chdir(home)
    linux.drop_root(GRADER_USER)


def _require_readable(*paths: Path) -> None:
    for path in paths:
        if not os.access(path, os.R_OK):
            raise UsageError(
                f"the grader does not run as root, and cannot read {path}. Keep Python, gpulearn "
                "and the platform's folder where every user can reach them, as setup.sh does."
            )


def _kill_answers() -> None:
    """Wait until no answer's process is left, as one may be if the grader was killed."""

    def is_answer(process: psutil.Process) -> bool:
        info = process.info
        return info["uids"].real == _ANSWERS_USER and info["status"] != psutil.STATUS_ZOMBIE

    while answers := list(filter(is_answer, psutil.process_iter(["uids", "status"]))):
        for process in answers:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@contextlib.contextmanager
def _lent_to_grader(path: Path, permissions: int) -> Iterator[None]:
    """Give the grader's group these permissions, and take all away from other users."""
    before = path.stat()
    os.chown(path, -1, GRADER_USER)
    try:
        path.chmod(before.st_mode & stat.S_IRWXU | permissions)
        yield
    finally:
        os.chown(path, -1, before.st_gid)
        path.chmod(stat.S_IMODE(before.st_mode))


@contextlib.contextmanager
def _readable_only_by_grader(root: Path) -> Iterator[None]:
    """Close `root` to other users, and open to the grader what is private inside it."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_lent_to_grader(root, stat.S_IRGRP | stat.S_IXGRP))
        for folder, folders, files in os.walk(root):
            for path in (Path(folder, name) for name in (*folders, *files)):
                mode = path.lstat().st_mode  # a link is open to all, and so is not followed
                needed = stat.S_IROTH | stat.S_IXOTH if stat.S_ISDIR(mode) else stat.S_IROTH
                if mode & needed != needed:
                    stack.enter_context(_lent_to_grader(path, needed << 3))
        yield
