"""The seccomp filter of a sandboxed child, compiled by libseccomp.

It closes what namespaces leave open: memory that no process is charged for, the kernel's keyrings,
sockets that reach past a network namespace, and ways into a sibling process. The grader compiles
it, so only the finished BPF program enters the sandbox.
"""

from __future__ import annotations

import errno
import functools
import os
import socket

from gpulearn.workers import WorkerFaultError

CLONE_NEWUSER = 0x10000000  # from <linux/sched.h>
MAP_SHARED, MAP_ANONYMOUS = 0x01, 0x20  # from <linux/mman.h>
SIGKILL, SIGTERM = 9, 15
# The child may not send itself these, so they always mean that the machine has ended it.
KILLING_SIGNALS = (SIGKILL, SIGTERM)
CHILD_PID = 2  # in its own namespace

# These fail with ENOSYS, on which libraries fall back to something else.
_ABSENT_CALLS = (
    *("add_key", "request_key", "keyctl"),
    *("shmget", "semget", "msgget", "mq_open", "memfd_create", "memfd_secret"),
    *("ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd", "pidfd_send_signal"),
    *("bpf", "perf_event_open", "userfaultfd", "io_uring_setup", "syslog", "vmsplice"),
    *("inotify_add_watch", "fanotify_init"),
    *("setpriority", "sched_setscheduler", "sched_setattr"),
    *("unshare", "setns"),
    "clone3",  # a filter cannot read its flags, and the C library falls back to `clone`
)
_INT_BITS, _SIGN_BIT = 0xFFFFFFFF, 1 << 31  # the kernel ignores the upper half of an `int`
_INSTALL = (
    "Install it with `sudo apt install libseccomp2` or `sudo dnf install libseccomp`, and its "
    "Python binding with `pip install pyseccomp`."
)


@functools.cache
def compile_filter() -> bytes:
    """Return the BPF program for this machine, or raise if libseccomp cannot build all of it."""
    try:
        import pyseccomp as seccomp
    except (ImportError, OSError, RuntimeError) as error:
        raise WorkerFaultError(f"The sandbox needs libseccomp ({error}). {_INSTALL}") from None
    rules = seccomp.SyscallFilter(seccomp.ALLOW)

    def deny(name: str, error: int, *conditions: object) -> None:
        if (number := seccomp.resolve_syscall(seccomp.Arch.NATIVE, name)) < 0:
            raise WorkerFaultError(
                f"The sandbox needs a newer libseccomp, which knows the call {name}. {_INSTALL}"
            )
        rules.add_rule(seccomp.ERRNO(error), number, *conditions)

    def masked(argument: int, mask: int, value: int) -> object:
        return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)

    # Calls in another ABI, such as i386's or x32's, have other numbers.
    rules.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.ERRNO(errno.ENOSYS))
    for name in _ABSENT_CALLS:
        deny(name, errno.ENOSYS)
    deny("clone", errno.EPERM, masked(0, CLONE_NEWUSER, CLONE_NEWUSER))
    deny("mmap", errno.EPERM, masked(3, MAP_SHARED | MAP_ANONYMOUS, MAP_SHARED | MAP_ANONYMOUS))

    families = {socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}
    deny("socket", errno.EPERM, seccomp.Arg(0, seccomp.GT, max(families)))
    for family in sorted(set(range(max(families))) - families):
        deny("socket", errno.EPERM, seccomp.Arg(0, seccomp.EQ, family))

    # A negative pid, or 0, names a process group. Pid 1 is init.
    targets = [masked(0, _INT_BITS, pid) for pid in range(CHILD_PID + 1)]
    for target in (masked(0, _SIGN_BIT, _SIGN_BIT), *targets):
        for number in KILLING_SIGNALS:
            deny("kill", errno.EPERM, target, masked(1, _INT_BITS, number))
            deny("tgkill", errno.EPERM, target, masked(2, _INT_BITS, number))

    with os.fdopen(os.memfd_create("seccomp"), "r+b", buffering=0) as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
