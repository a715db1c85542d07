"""Sends each launch of a compiled Numba kernel to the emulator."""

from __future__ import annotations

import re
from collections.abc import Callable
from numbers import Integral
from types import SimpleNamespace
from typing import Any

from cuda.core._utils.cuda_utils import CUDAError
from numba.cuda import config, dispatcher
from numba.cuda.memory_management import nrt

from gpulearn import user_code
from gpulearn.device import streams
from gpulearn.device.emulated import current_target
from gpulearn.diagnostics.exceptions import with_finding
from gpulearn.emulator.launch import Launch
from gpulearn.findings import Finding, KernelError, Kind
from gpulearn.frontends.numba.arguments import NamedArgument, Pointer, as_bytes
from gpulearn.frontends.numba.launch_errors import parameter_names, wrong_count
from gpulearn.frontends.numba.loading import LoadedKernel

_RAISED = re.compile(
    r"(?:In function .*?, file (?P<file>.*), line (?P<line>\d+), )?"
    r"tid=\[(?P<thread>.*?)\] ctaid=\[(?P<block>.*?)\](?P<text>.*)",
    re.DOTALL,
)


class InvalidLaunchError(KernelError, CUDAError):
    """A refused launch. It is also Numba's own error, for the scripts that catch that."""

    def __str__(self) -> str:
        return f"CUDA_ERROR_INVALID_VALUE: {super().__str__()}"


def _emulate(stream: Any, shape: Any, loaded: LoadedKernel, *words: Any) -> None:
    grid, block = ((int(x), int(y), int(z)) for x, y, z in (shape.grid, shape.block))
    arrays = tuple(word.describe() for word in words if isinstance(word, Pointer))
    if not isinstance(shape.shmem_size, Integral):
        message = f"{loaded.code.name}: shared bytes must be an integer, got {shape.shmem_size!r}"
        raise with_finding(TypeError(message), Finding(Kind.BAD_LAUNCH, message, user_code.here()))
    arguments, shared_bytes = tuple(map(as_bytes, words)), int(shape.shmem_size)
    arrays += loaded.module.variables
    launch = Launch(
        loaded.code,
        grid,
        block,
        arguments,
        shared_bytes,
        arrays,
        user_code.here(),
        cooperative=loaded.is_cooperative,
        target=current_target(),
    )
    try:
        streams.submit(launch, int(stream.handle) if stream else 0)
    except KernelError as error:
        if error.finding.kind == Kind.BAD_LAUNCH:
            raise InvalidLaunchError(error.finding) from None
        raise


def _with_names(original: Callable[..., None]) -> Callable[..., None]:
    """Pass each argument's name through Numba's launch.

    Numba's own launch prepares the arguments, and raises what a debug build has raised.
    """

    def launch(compiled: Any, values: Any, *shape: Any) -> None:
        names = parameter_names(compiled.py_func, len(compiled.argument_types))
        if len(values) != len(names):
            raise KernelError(wrong_count(compiled.py_func, names, len(values)))
        try:
            original(compiled, list(map(NamedArgument, names, values)), *shape)
        except Exception as error:
            if compiled.debug and error.args and (raised := _RAISED.fullmatch(str(error.args[0]))):
                with_finding(error, _raised_in(compiled.py_func.__name__, error, raised))
            raise

    return launch


def _raised_in(kernel: str, error: Exception, raised: re.Match[str]) -> Finding:
    block, thread = (", ".join(raised[group].split(", ")[::-1]) for group in ("block", "thread"))
    who = f"block ({block}), thread ({thread})"
    # Numba makes the name absolute, even that of a notebook's cell.
    file = raised["file"] or ""
    file = next((name for name in user_code.registered if file.endswith(f"/{name}")), file)
    own = file and user_code.is_users(file)
    locations = (user_code.location(file, int(raised["line"]), who),) if own else user_code.here()
    message = f"{kernel} raised {type(error).__name__}{raised['text']}"
    return Finding(Kind.EXCEPTION, message if own else f"{message}, in {who}", locations)


def install() -> None:
    """Replace Numba's final launch call."""
    config.CUDA_LOW_OCCUPANCY_WARNINGS = False  # grids that suit an emulator are all small
    dispatcher._Kernel.launch = _with_names(dispatcher._Kernel.launch)
    dispatcher.LaunchConfig = nrt.LaunchConfig = SimpleNamespace
    dispatcher.launch = nrt.launch = _emulate
