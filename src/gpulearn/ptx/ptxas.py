"""Asks ptxas, the real assembler, what a kernel needs. PTX itself has no limit on registers."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from gpulearn.storage import cached

# Where the wheels that gpulearn depends on keep it.
_IN_WHEELS = ("nvidia/cuda_nvcc/bin/ptxas", "triton/backends/nvidia/bin/ptxas")
_NEWEST_PTX = 8.7  # that CUDA 12.8 reads. Later versions add nothing that compilers use on sm_80
TIME_LIMIT = 60

Done = subprocess.CompletedProcess[bytes]


def run_plainly(words: Sequence[str], folder: str, env: Mapping[str, str] | None = None) -> Done:
    return subprocess.run(words, cwd=folder, env=env, capture_output=True, timeout=TIME_LIMIT)


# How to run a tool in a folder. A grader of other people's PTX puts it in a sandbox.
run_tool = ContextVar[Callable[[Sequence[str], str], Done]]("run_tool", default=run_plainly)


@dataclass(frozen=True)
class Resources:
    """Registers, stack and spills are for one thread, and shared memory is for one block."""

    registers: int
    stack_bytes: int
    spill_bytes: int
    shared_bytes: int
    constant_bytes: int


@functools.cache
def find_ptxas() -> str | None:
    paths = (Path(folder, name) for name in _IN_WHEELS for folder in sys.path if folder)
    return next((str(it) for it in paths if os.access(it, os.X_OK)), shutil.which("ptxas"))


@functools.lru_cache(maxsize=256)
def resources(ptx: str, entry: str, capability: int = 80) -> Resources | None:
    """None if there is no ptxas, or if it cannot assemble this module by itself."""
    ptxas = find_ptxas()
    if ptxas is None:
        return None
    key = (ptx, entry, capability, Path(ptxas).stat().st_size)
    try:
        log = cached("ptxas", key, lambda: _assemble(ptxas, ptx, entry, capability))
    except (OSError, subprocess.SubprocessError):
        return None
    own = log.partition(f"Function properties for {entry}\n")[2].split("Function properties")[0]

    def count(pattern: str, text: str = own) -> int:
        return int(match[1]) if (match := re.search(pattern, text)) else 0

    if not count(r"Used (\d+) registers"):
        return None
    return Resources(
        count(r"Used (\d+) registers"),
        max(count(r"(\d+) bytes stack frame"), count(r"(\d+) bytes cumulative stack")),
        count(r"(\d+) bytes spill stores"),
        count(r"(\d+) bytes smem"),
        count(r"(\d+) bytes cmem\[3\]", log),
    )


def for_ptxas(ptx: str) -> bytes:
    """As a file that any supported version of the assembler will read."""
    ptx = re.sub(
        r"\.version (\d+\.\d)", lambda it: f".version {min(float(it[1]), _NEWEST_PTX)}", ptx
    )
    return ptx.rstrip("\0").encode("ascii", "replace")


def _assemble(ptxas: str, ptx: str, entry: str, capability: int) -> str:
    with tempfile.TemporaryDirectory(prefix="gpulearn-") as folder:
        Path(folder, "kernel.ptx").write_bytes(for_ptxas(ptx))
        command = [ptxas, "-v", f"-arch=sm_{capability}", f"--entry={entry}", "kernel.ptx"]
        done = run_tool.get()(command, folder)
    if done.returncode < 0:  # it was killed, which says nothing about the kernel
        raise subprocess.SubprocessError
    return "" if done.returncode else done.stderr.decode(errors="replace")


def with_register_cap(ptx: str, registers: int) -> str:
    """Put into the PTX a cap that a library would hand to the assembler as an option."""

    def cap(header: re.Match[str]) -> str:
        is_bound = re.search(r"\.(maxnreg|maxntid|reqntid)", header[0])  # the kernel's own wins
        return header[0] if is_bound else f"{header[0]}.maxnreg {registers}\n"

    return re.sub(r"\.entry\b[^{;]*(?=\{)", cap, ptx)
