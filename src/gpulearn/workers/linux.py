"""The Linux system calls that Python does not wrap, and the dropping of privileges."""

from __future__ import annotations

import ctypes
import os
import resource
import signal

# From <linux/prctl.h>.
PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_SECCOMP = 22
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38


def call_libc(name: str, *arguments: int | bytes | None) -> None:
    """Call a function of the C library that returns 0 on success, or raise `OSError`."""
    words = (ctypes.c_ulong(word) if isinstance(word, int) else word for word in arguments)
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*words):
        raise OSError(number := ctypes.get_errno(), f"{name}: {os.strerror(number)}")


def prctl(option: int, value: int, extra: int | bytes = 0) -> None:
    """Call prctl(2), or raise `OSError`."""
    call_libc("prctl", option, value, extra, 0, 0)


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends. A change of user id undoes this."""
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def drop_root(user: int) -> None:
    """Give up root permanently, and run as `user` in the group of the same number."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    os.setgroups([])
    os.setresgid(user, user, user)
    os.setresuid(user, user, user)


def lower_rlimit(name: int, limit: int) -> None:
    """Set a soft and hard resource limit, unless the hard limit is lower already."""
    hard = resource.getrlimit(name)[1]
    limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
    resource.setrlimit(name, (limit, limit))
