"""CUDA C++ to PTX, through NVRTC."""

from __future__ import annotations

import functools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from gpulearn.emulator.launch import Source
from gpulearn.findings import Finding, Location, gap
from gpulearn.frontends import sources
from gpulearn.frontends.compile_time import compiling
from gpulearn.frontends.cupy import headers
from gpulearn.frontends.device import COMPUTE_CAPABILITY
from gpulearn.frontends.failures import with_finding
from gpulearn.frontends.slips import meaning
from gpulearn.storage import cached

FILE = "/kernel.cu"
# The target is always sm_80, and the checks need the lines. The rest mean nothing without a linker.
_DROPPED = re.compile(
    r"--?(arch|gpu-architecture|gencode|generate-code|lineinfo|generate-line-info|dlto)\b"
    r"|-dc$|--device-c$|--?(rdc|relocatable-device-code)\b"
)
_FOR_NVCC_ONLY = re.compile(
    r"-O\d|-g$|-X|--(ptxas|compiler)-options|--?expt-|--?extended-lambda|-ccbin|-l|-L|-v$"
)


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


def compile_to_ptx(
    source: Source,
    options: tuple[str, ...],
    expressions: tuple[str, ...],
    *,
    debug: bool = False,
    hosted: bool = False,
) -> tuple[str, dict[str, str]]:
    """The PTX, and the symbol for each C++ name expression.

    `hosted` source was written for nvcc or Jitify, and may include the standard headers.
    """
    flags = [it for it in options if not _DROPPED.match(it)]
    if hosted:
        # nvcc lets a value stand apart from its option.
        apart = r"(?<![^\0])(?:(-[IDU])|(-X\w+|--\w+-options|-ccbin))\0"
        joined = re.sub(apart, lambda it: it[1] or f"{it[2]}=", "\0".join(flags))
        flags = joined.split("\0") if flags else []
        flags = [it for it in flags if not _FOR_NVCC_ONLY.match(it)]
        flags.append(f"--pre-include={headers.PRELUDE}")
    # The key could not tell when a header of the user's changes.
    has_headers = re.search(r'#\s*include\s*("|</)', source.text) or any(
        re.match(r"-I|--?include|--pre-include=(?!gpulearn)", it) for it in flags
    )
    flags += [f"-I{folder}" for folder in headers.folders()]
    flags.append("-arch=compute_{}{}".format(*COMPUTE_CAPABILITY))
    flags += ["-ftz=true", "--device-as-default-execution-space"]  # CuPy sets both
    if not {"-G", "--device-debug"} & set(flags):
        flags.append("-G" if debug or settings.unoptimized else "-lineinfo")
    compile_ = functools.partial(_compile, source, flags, expressions, hosted)
    key = source.text, flags, expressions, version(), headers.in_memory(hosted=hosted)
    ptx, symbols = json.loads(compile_() if has_headers else cached("nvrtc", key, compile_))
    return ptx, symbols


@compiling()
def _compile(source: Source, flags: list[str], expressions: tuple[str, ...], hosted: bool) -> str:
    given = headers.in_memory(hosted=hosted)
    program = _call(
        nvrtc.nvrtcCreateProgram,
        source.text.encode(),
        FILE.encode(),
        len(given),
        [text.encode() for text in given.values()],
        [name.encode() for name in given],
    )
    try:
        for expression in expressions:
            _call(nvrtc.nvrtcAddNameExpression, program, expression.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [it.encode() for it in flags])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise with_finding(CompileException(log), _first_error(log, source, hosted))
        lowered = {it: _call(nvrtc.nvrtcGetLoweredName, program, it.encode()) for it in expressions}
        ptx = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        return json.dumps([ptx, {name: symbol.decode() for name, symbol in lowered.items()}])
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, get_size: Any, get_text: Any) -> str:
    buffer = b" " * _call(get_size, program)
    _call(get_text, program, buffer)
    return buffer.rstrip(b"\0").decode(errors="replace")


def _first_error(log: str, source: Source, hosted: bool) -> Finding:
    match = re.search(r"^(.+?)\((\d+)\): (?:catastrophic )?error[^:]*: (.*)", log, re.MULTILINE)
    if not match:
        return Finding("compile-error", f"NVRTC: {log.strip()[:700]}", sources.here())
    file, line, message = match[1], int(match[2]), match[3]
    places = _blame(file, line, log[match.end() :], source)
    missing = re.match(r'(?:cannot|could not) open source file "(.+?)"', message)
    if missing and headers.is_not_installed(missing[1]):
        what = f"<{missing[1]}> in this install. {headers.how_to_install(missing[1])}"
        return gap(what, places).finding
    if "device-side kernel launch" in message:
        return gap("a launch from inside a kernel (dynamic parallelism)", places).finding
    for_host = re.search(
        r"cuda[A-Z]|<<<|host |namespace \"(cuda::__\d::)?std\"", message + places[0].text
    )
    if hosted and (for_host or (missing and re.fullmatch(r"\w+", missing[1]))):
        return gap(f"code that only nvcc or Jitify can compile ({message})", places).finding
    return Finding("compile-error", f"NVRTC: {message}", places, meaning(message, places[0].text))


def _blame(file: str, line: int, rest_of_log: str, source: Source) -> tuple[Location, ...]:
    """An error inside a library's template is put down to the line that instantiated it."""
    if file == FILE:
        return (source.locate(line),)
    if headers.is_users(file):
        return (Source(file, file, Path(file).read_text(errors="replace")).locate(line),)
    if used := re.search(rf"at line (\d+) of \"?{FILE}", rest_of_log):
        return (source.locate(int(used[1])),)
    return sources.here() or (source.locate(1),)
