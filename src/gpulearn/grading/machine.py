"""Tells a fault of the machine, a full disk or the OOM killer, from a mistake in the answer."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpulearn.findings import Finding, Kind
from gpulearn.storage import NO_SPACE, cache_folder, temporary_folder, write_error
from gpulearn.workers import WorkerFaultError

VMSTAT = Path("/proc/vmstat")
# What a compiler or a process that cannot write its files may look like.
_DISK_SYMPTOMS = frozenset({Kind.EXCEPTION, Kind.COMPILE_ERROR, Kind.UNSUPPORTED, Kind.AUTOTUNE})


class DiskError(OSError):
    """The machine could not write a file that grading needs."""


def disk_problem(message: str) -> str:
    """Return a sentence on the disk that explains an error with this message, if one does."""
    for name, variable, folder in (
        ("temporary folder", "TMPDIR", temporary_folder()),
        ("cache", "GPULEARN_CACHE", cache_folder()),
    ):
        if error := write_error(folder):
            # Only Triton needs its cache, and then the error names the cause.
            is_named = str(folder) in message or _mentions_space(message)
            if is_named or (variable == "TMPDIR" and error.errno in NO_SPACE):
                return (
                    f"gpulearn cannot write in its {name}, {folder}: {error.strerror}. Free some "
                    f"space or set {variable} to another folder, and check again."
                )
    return ""


def check_disks(errors: Sequence[Finding], *, is_trusted: bool) -> None:
    """Raise `DiskError` if a disk may have decided the verdict.

    An answer can word its own exceptions, so unless it `is_trusted`, a disk must really be full.
    """
    messages = [finding.message for finding in errors if finding.kind in _DISK_SYMPTOMS]
    if messages and (sentence := disk_problem("\n".join(messages))):
        raise DiskError(sentence)
    if is_trusted and (message := next(filter(_mentions_space, messages), "")):
        raise DiskError(f"A disk was full ({message}). Free some space, and check again.")


def oom_kills() -> int:
    """Return how many processes the kernel has killed for lack of memory since it started."""
    with contextlib.suppress(OSError):
        if count := re.search(r"^oom_kill (\d+)", VMSTAT.read_text(), re.MULTILINE):
            return int(count[1])
    return 0


def check_memory(errors: Sequence[Finding], oom_kills_before: int) -> None:
    """Raise if the OOM killer may have decided the verdict.

    If it killed a compiler that the answer had started, the answer saw only an exception.
    """
    symptoms = (Kind.EXCEPTION, Kind.COMPILE_ERROR)
    if oom_kills() > oom_kills_before and any(error.kind in symptoms for error in errors):
        raise WorkerFaultError("the machine ran out of memory while this answer was graded")


def _mentions_space(message: str) -> bool:
    """Whether text quotes the system's error. A compiler's log is all that tells of it."""
    return any(os.strerror(number) in message for number in NO_SPACE)
