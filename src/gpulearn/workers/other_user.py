"""Isolation by user id, for a container that is root and cannot start a sandbox.

The fork server stays root, and gives each child to an unprivileged user. It does all that needs
privileges, so the grader's process can give them up once the server has started.
"""

from __future__ import annotations

import contextlib
import os
import resource
import shutil
import stat
import sys
import tempfile
from pathlib import Path

from gpulearn.workers import prctl

VARIABLE = "GPULEARN_ANSWERS_UID"
MAX_TASKS = 256
_WORLD_WRITABLE = ("/tmp", "/var/tmp", "/dev/shm", "/run/lock")


def become(user: int) -> None:
    """Give up root for good, and run as `user` in the group of the same number."""
    prctl.ask(prctl.SET_NO_NEW_PRIVS, 1)
    os.setgroups([])
    os.setresgid(user, user, user)
    os.setresuid(user, user, user)


def become_if_asked(folder: str) -> str:
    """In a new child, become the answers' user if there is one. Return the folder to work in.

    That user gets a new folder for its home and caches, since root must not trust `folder`.
    """
    if VARIABLE not in os.environ:
        return folder
    resource.setrlimit(resource.RLIMIT_NPROC, (MAX_TASKS, MAX_TASKS))
    become(int(os.environ[VARIABLE]))
    tempfile.tempdir = folder = tempfile.mkdtemp(prefix="gpulearn-")
    os.environ.update(HOME=folder, TMPDIR=folder, USER="student")
    for name in ("GPULEARN_CACHE", "TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME"):
        os.environ[name] = f"{folder}/.cache/{name.lower()}"
    if triton := sys.modules.get("triton"):  # the parent has chosen its folder already
        triton.knobs.cache.dir = f"{folder}/.cache/triton"
    return folder


def remove_leftovers() -> None:
    """Remove the files of a child that has ended, or it could keep hidden inputs for the next."""
    if VARIABLE not in os.environ:
        return
    for folder in {tempfile.gettempdir(), *_WORLD_WRITABLE}:
        for path in Path(folder).glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if (status := path.lstat()).st_uid == int(os.environ[VARIABLE]):
                    (shutil.rmtree if stat.S_ISDIR(status.st_mode) else os.unlink)(path)
