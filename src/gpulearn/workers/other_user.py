"""Isolation by user id, for a container that runs as root and cannot start a sandbox.

The fork server stays root, and runs each child as an unprivileged user. It does all the work that
needs privileges, so the grader can drop root once the server has started.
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

from gpulearn.workers import linux
from gpulearn.workers.process import ProcessTree, Work

MAX_TASKS = 256
_WORLD_WRITABLE = ("/tmp", "/var/tmp", "/dev/shm", "/run/lock")


class OtherUserTree(ProcessTree):
    """A child that runs as `user`, with its temporary folder as its home and caches."""

    def __init__(self, work: Work, user: int) -> None:
        self._user = user
        super().__init__(work)

    def _isolate(self) -> None:
        os.chown(folder := self._folder, self._user, self._user)
        linux.lower_rlimit(resource.RLIMIT_NPROC, MAX_TASKS)
        linux.drop_root(self._user)
        tempfile.tempdir = folder
        os.environ.update(HOME=folder, TMPDIR=folder, USER="student")
        for name in ("GPULEARN_CACHE", "TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME"):
            os.environ[name] = f"{folder}/.cache/{name.lower()}"
        if triton := sys.modules.get("triton"):  # it chose its folder in the fork server
            triton.knobs.cache.dir = f"{folder}/.cache/triton"

    def _remove_files(self) -> None:
        """Remove all the user's files, or one answer could keep hidden inputs for the next."""
        for folder in {tempfile.gettempdir(), *_WORLD_WRITABLE}:
            for path in Path(folder).glob("*"):
                with contextlib.suppress(FileNotFoundError):
                    if (status := path.lstat()).st_uid == self._user:
                        (shutil.rmtree if stat.S_ISDIR(status.st_mode) else os.unlink)(path)
