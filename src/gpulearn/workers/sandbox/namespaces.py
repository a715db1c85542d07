"""The sandbox's isolation strategy: each child gets new namespaces, which end with their init."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import re
import resource
import select
import signal
import socket
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpulearn.workers import linux
from gpulearn.workers.process import Process, Stopwatch, Usage, Work, threads_of
from gpulearn.workers.sandbox.bubblewrap import SCRATCH
from gpulearn.workers.sandbox.seccomp import CLONE_NEWUSER

# From <linux/sched.h>, <sys/mount.h>, <linux/sockios.h>, <linux/if.h>, <linux/capability.h> and
# <linux/seccomp.h>.
CLONE_NEWNS, CLONE_NEWIPC, CLONE_NEWPID, CLONE_NEWNET = 0x20000, 0x8000000, 0x20000000, 0x40000000
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_BIND, MS_REC = 1, 2, 4, 8, 0x1000, 0x4000
MNT_DETACH = 2
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
LINUX_CAPABILITY_VERSION_3 = 0x20080522
SECCOMP_MODE_FILTER = 2

_NOBODY, _STUDENT = 65534, 1000
_READY = b"ready"
_RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap|VmPTE):\s+(\d+) kB", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+) kB", re.MULTILINE)
_PAGE_TABLES = re.compile(rb"^VmPTE:\s+(\d+) kB", re.MULTILINE)


@dataclass(frozen=True)
class Limits:
    """The limits on all of an answer's processes together. `open_files` is for each process."""

    memory_bytes: int = 4 << 30
    tasks: int = 128  # processes and threads
    disk_bytes: int = 256 << 20
    files: int = 10_000
    open_files: int = 128


def enter_as_server() -> None:
    """Prepare the first process inside bubblewrap to fork sandboxed children."""
    if os.getuid() == 0:  # root is exempt from RLIMIT_NPROC, and owns too much
        # bubblewrap covers parts of /proc from root. While it does, no child may mount its own.
        for line in reversed(Path("/proc/self/mounts").read_text().splitlines()):
            if (mount_point := line.split()[1]).startswith("/proc/"):
                linux.call_libc("umount2", mount_point.encode(), MNT_DETACH)
        os.chown(SCRATCH, _NOBODY, _NOBODY)
        linux.drop_root(_NOBODY)
        linux.prctl(linux.PR_SET_DUMPABLE, 1)  # or its own files in /proc would stay root's
    linux.die_with_parent()
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]  # the grader may have lowered the soft one
    resource.setrlimit(resource.RLIMIT_DATA, (hard, hard))


def refuse_shared_memory() -> None:
    """Raise if this process has a writable shared mapping, which all its children would share."""
    if shared := re.search(r"^\S+ .w.s .*", Path("/proc/self/maps").read_text(), re.MULTILINE):
        raise RuntimeError(f"a library has memory that all answers would share: {shared[0]}")


class SandboxedTree(Process):
    """A child in new user, PID, mount, IPC and network namespaces. `pid` is their init's.

    The child keeps only `descriptors`. The calling process enters the user namespace too, so it
    can start only one.
    """

    poll_seconds = 0.04

    def __init__(
        self, work: Work, descriptors: Sequence[int], limits: Limits, seccomp_filter: bytes
    ) -> None:
        user, group = os.getuid(), os.getgid()
        linux.call_libc("unshare", CLONE_NEWUSER | CLONE_NEWPID)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{_STUDENT} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{_STUDENT} {group} 1")
        self._init, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            report = theirs.fileno()
            super().__init__(lambda: _run_init(work, descriptors, limits, seccomp_filter, report))
        if (reply := self._init.recv(4096)) != _READY:
            raise OSError(reply.decode() or "the sandbox's init process died")
        self._limits, self._proc = limits, Path(f"/proc/{self.pid}/root/proc")
        self._stopwatch, self._usage = Stopwatch(self._proc), Usage(0, True)
        self._was_over_memory = False

    def enforce_limits(self) -> None:
        """End the child if its processes together are over the memory limit."""
        if not self.is_alive:
            return
        self._measure()  # so that short-lived processes are charged too
        with contextlib.suppress(OSError):  # the namespaces are ending
            processes = [self._proc / str(pid) for pid in self._pids() if pid != 1]
            limit = self._limits.memory_bytes
            is_over = sum(_bytes_in(process, "status", _RESIDENT) for process in processes) > limit
            is_over = is_over and sum(map(_proportional_bytes, processes)) > limit
            # It takes two readings, since a process that is starting a program counts double.
            self.is_over_memory, self._was_over_memory = is_over and self._was_over_memory, is_over
        if self.is_over_memory:
            self.end()

    def _pids(self) -> list[int]:
        return [int(path.name) for path in self._proc.iterdir() if path.name.isdigit()]

    def _measure(self) -> Usage:
        with contextlib.suppress(OSError):  # the namespaces are ending
            self._usage = self._stopwatch.read(self._pids())
        return self._usage

    def _kill_and_reap(self) -> int | None:
        """Return the child's exit status as init reported it, or None if it was still running."""
        status = None
        if select.select([self._init], [], [], 0)[0]:
            status = -int(signal.SIGKILL)
            with contextlib.suppress(ValueError):  # init was killed, and reported nothing
                status = int(self._init.recv(4096))
        super()._kill_and_reap()
        return status


def _bytes_in(process: Path, file: str, pattern: re.Pattern[bytes]) -> int:
    """Add up sizes from /proc, through any live thread, since the first can end before others."""
    for thread in threads_of(process):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if sizes := pattern.findall((thread / file).read_bytes()):
                return sum(map(int, sizes)) << 10
    return 0


def _proportional_bytes(process: Path) -> int:
    """Return the PSS, which counts the pages that forks share once, and is slow to read."""
    try:
        tables = _bytes_in(process, "status", _PAGE_TABLES)
        return tables + _bytes_in(process, "smaps_rollup", _PROPORTIONAL)
    except PermissionError:  # it has made itself unreadable
        return _bytes_in(process, "status", _RESIDENT)


def _run_init(
    work: Work, descriptors: Sequence[int], limits: Limits, seccomp_filter: bytes, report: int
) -> None:
    """Be PID 1. Write to `report` that the child is ready, or why not, and then its exit status.

    The child is a second process, because signals do not act on PID 1 as they do elsewhere.
    """

    def run_child() -> None:
        try:
            _drop_capabilities_and_filter(seccomp_filter)
        except OSError as error:
            os.write(report, str(error).encode())
            raise
        os.write(report, _READY)
        os.close(report)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        work(SCRATCH)

    try:
        linux.die_with_parent()
        linux.call_libc("unshare", CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWNET)
        # If the machine runs out of memory, this is to be killed before the grader.
        Path("/proc/self/oom_score_adj").write_text("1000")
        _set_up_mounts(limits)
        with socket.socket() as any_socket:  # ranks talk over this namespace's own loopback
            fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        linux.lower_rlimit(resource.RLIMIT_NPROC, limits.tasks)
        linux.lower_rlimit(resource.RLIMIT_NOFILE, limits.open_files)
        linux.lower_rlimit(resource.RLIMIT_FSIZE, limits.disk_bytes)
        linux.lower_rlimit(resource.RLIMIT_SIGPENDING, 256)
        linux.lower_rlimit(resource.RLIMIT_CORE, 0)
        _keep_only(report, *descriptors)
        awaited = {signal.SIGCHLD, signal.SIGUSR1}
        signal.pthread_sigmask(signal.SIG_BLOCK, {*awaited, signal.SIGINT})
        child = Process(run_child)
        _keep_only(report)
        while True:
            if signal.sigwait(awaited) == signal.SIGUSR1:
                child.request_stack()
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child.pid:
                    os.write(report, str(os.waitstatus_to_exitcode(ended[1])).encode())
                    return
    except Exception as error:
        os.write(report, f"{type(error).__name__}: {error}".encode())


def _set_up_mounts(limits: Limits) -> None:
    options = f"size={limits.disk_bytes},nr_inodes={limits.files},mode=0700"
    _mount("tmpfs", SCRATCH, "tmpfs", MS_NOSUID | MS_NODEV, options)
    for folder in (Path("/tmp"), Path("/dev/shm")):
        (fresh := Path(SCRATCH, f".{folder.name}")).mkdir()
        for library in folder.iterdir():  # Python itself may be installed under /tmp
            (fresh / library.name).mkdir()
            _mount(library, fresh / library.name, flags=MS_BIND | MS_REC)
        _mount(fresh, folder, flags=MS_BIND | MS_REC)
    # Read-only, so that no process can write another's memory through it.
    _mount("proc", "/proc", "proc", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC)
    os.chdir(SCRATCH)


def _mount(
    source: Path | str, target: Path | str, file_system: str = "", flags: int = 0, options: str = ""
) -> None:
    names = map(os.fsencode, (source, target, file_system))
    linux.call_libc("mount", *names, flags, options.encode() or None)


def _keep_only(*descriptors: int) -> None:
    """Point all other descriptors at /dev/null. A closed one could be reused while still named."""
    null = os.open(os.devnull, os.O_RDWR)
    for name in os.listdir("/proc/self/fd"):  # noqa: PTH208
        if int(name) not in (null, *descriptors) and os.path.lexists(f"/proc/self/fd/{name}"):
            os.dup2(null, int(name), inheritable=int(name) <= 2)
    os.close(null)


def _drop_capabilities_and_filter(program: bytes) -> None:
    """Give up all capabilities and load the BPF program, for this process and its descendants."""
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    linux.call_libc("capset", struct.pack("Ii", LINUX_CAPABILITY_VERSION_3, 0), bytes(24))
    instructions = ctypes.create_string_buffer(program)
    sock_fprog = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    linux.prctl(linux.PR_SET_SECCOMP, SECCOMP_MODE_FILTER, sock_fprog)
