"""Notices that the kernel has killed something for want of memory.

If that was a compiler that an answer had started, the answer only sees an exception.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

from gpulearn.findings import Finding, Kind
from gpulearn.workers.forks import WorkerFaultError

STATISTICS = Path("/proc/vmstat")


def kills() -> int:
    """On the whole machine, since it started."""
    with contextlib.suppress(OSError):
        if count := re.search(r"^oom_kill (\d+)", STATISTICS.read_text(), re.MULTILINE):
            return int(count[1])
    return 0


def check(errors: Iterable[Finding], kills_before: int) -> None:
    if kills() > kills_before and any(
        it.kind in (Kind.EXCEPTION, Kind.COMPILE_ERROR) for it in errors
    ):
        raise WorkerFaultError("the machine ran out of memory while this answer was graded")
