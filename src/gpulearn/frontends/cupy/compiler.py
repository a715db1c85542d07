"""CUDA C++ to PTX, through NVRTC."""

from __future__ import annotations

import contextlib
import functools
import json
import re
from dataclasses import dataclass
from typing import Any

from cuda import pathfinder
from cuda.bindings import nvrtc

from gpulearn.emulator.launch import Source
from gpulearn.findings import Finding
from gpulearn.frontends.device import COMPUTE_CAPABILITY
from gpulearn.frontends.failures import with_finding
from gpulearn.frontends.slips import meaning
from gpulearn.storage import cached

FILE = "/kernel.cu"


class CompileException(Exception):
    """Named as CuPy names it."""


@dataclass
class Settings:
    unoptimized: bool = False  # the optimiser can erase a mistake; -G keeps every access


settings = Settings()


def _call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"{function.__name__} failed with {status.name}")
    return results[0] if len(results) == 1 else results


@functools.cache
def version() -> tuple[int, ...]:
    return tuple(_call(nvrtc.nvrtcVersion))


@functools.cache
def _include_options() -> list[str]:
    folders = []
    for library in ("cudart", "cccl"):
        with contextlib.suppress(RuntimeError, ValueError):
            folders.append(pathfinder.find_nvidia_header_directory(library))
    return [f"-I{folder}" for folder in folders if folder]


def compile_to_ptx(
    source: Source, options: tuple[str, ...], expressions: tuple[str, ...]
) -> tuple[str, dict[str, str]]:
    """The PTX, and the symbol for each C++ name expression."""
    kept = [option for option in options if not re.match(r"-arch|--gpu-architecture", option)]
    flags = [*kept, *_include_options(), "-arch=compute_{}{}".format(*COMPUTE_CAPABILITY)]
    flags += ["-ftz=true", "-G" if settings.unoptimized else "-lineinfo"]  # CuPy sets -ftz too
    compile_ = functools.partial(_compile, source, flags, expressions)
    if '#include "' in source.text:  # the key could not tell when that file changes
        ptx, symbols = json.loads(compile_())
    else:
        ptx, symbols = json.loads(
            cached("nvrtc", (source.text, flags, expressions, version()), compile_)
        )
    return ptx, symbols


def _compile(source: Source, flags: list[str], expressions: tuple[str, ...]) -> str:
    program = _call(nvrtc.nvrtcCreateProgram, source.text.encode(), FILE.encode(), 0, [], [])
    try:
        for expression in expressions:
            _call(nvrtc.nvrtcAddNameExpression, program, expression.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [it.encode() for it in flags])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise with_finding(CompileException(log), _first_error(log, source))
        lowered = {it: _call(nvrtc.nvrtcGetLoweredName, program, it.encode()) for it in expressions}
        ptx = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        return json.dumps([ptx, {name: symbol.decode() for name, symbol in lowered.items()}])
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, get_size: Any, get_text: Any) -> str:
    buffer = b" " * _call(get_size, program)
    _call(get_text, program, buffer)
    return buffer.rstrip(b"\0").decode(errors="replace")


def _first_error(log: str, source: Source) -> Finding:
    match = re.search(rf"{FILE}\((\d+)\): (?:catastrophic )?error[^:]*: (.*)", log)
    if not match:
        return Finding("compile-error", f"NVRTC: {log.strip()[:700]}")
    place = source.locate(int(match[1]))
    return Finding("compile-error", f"NVRTC: {match[2]}", (place,), meaning(match[2], place.text))
