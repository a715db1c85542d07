"""`RawKernel` and `RawModule`: arguments become bytes as CuPy makes them, and are checked."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpulearn.emulator.launch import DEFAULT_SHARED_BYTES, Dim3, Kernel, Launch
from gpulearn.findings import Finding, KernelError
from gpulearn.frontends import sources
from gpulearn.frontends.cupy import compiler, declarations
from gpulearn.frontends.cupy.arrays import MemoryPointer, ndarray
from gpulearn.frontends.cupy.declarations import Parameter
from gpulearn.frontends.device import current_device
from gpulearn.frontends.failures import bad_argument, unsupported, with_finding
from gpulearn.ptx.parser import parse

_PYTHON_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


class RawModule:
    def __init__(
        self,
        *,
        code: str | None = None,
        path: str | Path | None = None,
        options: Sequence[str] = (),
        backend: str = "nvrtc",
        name_expressions: Sequence[str] | None = None,
        **unknown: Any,
    ) -> None:
        if code is None or backend != "nvrtc" or any(unknown.values()):
            raise unsupported("CuPy modules other than source text for NVRTC")
        self.code, self.options = code, tuple(options)
        self.name_expressions = tuple(name_expressions or ())
        self._source = declarations.locate(code)
        self._load = functools.cache(self._build)

    def _build(self, name: str, unoptimized: bool) -> Kernel:
        ptx, symbols = compiler.compile_to_ptx(self._source, self.options, self.name_expressions)
        entry, module = symbols.get(name, name), parse(ptx)
        if entry not in module.functions:
            hint = 'Declare it as extern "C" __global__, or C++ changes its name.'
            raise KernelError(
                Finding(
                    "bad-launch", f"the source has no kernel named {name}", sources.here(), hint
                )
            )
        arrays = declarations.shared_arrays(self.code, module)
        return Kernel(ptx, entry, name, "cuda", (self._source,), arrays)

    def compile(self, log_stream: Any = None) -> None:
        compiler.compile_to_ptx(self._source, self.options, self.name_expressions)

    def get_function(self, name: str) -> RawKernel:
        kernel = RawKernel.__new__(RawKernel)
        kernel._bind(self, name)
        kernel.compile()
        return kernel


class RawKernel:
    max_dynamic_shared_size_bytes = DEFAULT_SHARED_BYTES

    def __init__(
        self, code: str, name: str, options: Sequence[str] = (), backend: str = "nvrtc", **rest: Any
    ) -> None:
        self._bind(RawModule(code=code, options=options, backend=backend, **rest), name)

    def _bind(self, module: RawModule, name: str) -> None:
        self._module, self.name, self.code, self.options = module, name, module.code, module.options

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name[0] == "_" else unsupported(f"RawKernel.{name}")

    def _kernel(self) -> Kernel:
        return self._module._load(self.name, compiler.settings.unoptimized)

    def compile(self, log_stream: Any = None) -> None:
        self._kernel()

    def __call__(
        self, grid: Any, block: Any, args: Any, *, shared_mem: int = 0, stream: Any = None
    ) -> None:
        for name, value in (("grid", grid), ("block", block)):
            if not isinstance(value, tuple):
                hint = "A tuple of one item needs its comma: (blocks,)."
                error = TypeError(
                    f"Argument '{name}' has incorrect type (expected tuple, got "
                    f"{type(value).__name__})"
                )
                raise with_finding(
                    error, bad_argument(f"{self.name}: `{name}` must be a tuple", hint)
                )
        kernel = self._kernel()
        sizes = [it.size for it in parse(kernel.ptx).functions[kernel.entry].parameters]
        if len(args) != len(sizes):
            raise KernelError(
                bad_argument(f"{self.name} takes {len(sizes)} arguments, and got {len(args)}")
            )
        declared = declarations.parameters(self.code, self.name.split("<")[0])
        if len(declared) != len(sizes):
            declared = [
                Parameter(f"argument {n}", f"argument {n}", False, None) for n in range(len(sizes))
            ]
        rows = list(zip(args, declared, sizes, strict=True))
        if 0 in grid:  # CuPy launches nothing, and says nothing
            return
        current_device().launch(
            Launch(
                kernel,
                _dim3(grid),
                _dim3(block),
                tuple(_as_bytes(*row) for row in rows),
                operator.index(shared_mem or 0),
                tuple(
                    value._describe(it.name) for value, it, _ in rows if isinstance(value, ndarray)
                ),
                sources.here(),
                max(self.max_dynamic_shared_size_bytes, DEFAULT_SHARED_BYTES),
            )
        )


def _dim3(extent: tuple[Any, ...]) -> Dim3:
    x, y, z = (*map(int, extent), 1, 1)[:3]
    return x, y, z


def _as_bytes(value: Any, parameter: Parameter, size: int) -> bytes:
    """Nothing converts an argument: the kernel reads the first `size` bytes of whatever it is."""
    wanted = parameter.dtype
    if value is None or isinstance(value, ndarray | MemoryPointer):
        if size != 8 or (wanted and not parameter.is_pointer):
            raise _mismatch(parameter, "an array", "Check the order of the arguments.")
        if isinstance(value, ndarray) and wanted and not _reads_as(value.dtype, wanted):
            hint = f"The kernel reads the bytes as they are. Convert the array to {wanted} first."
            raise _mismatch(parameter, f"an array of {value.dtype}", hint)
        pointer = value.data if isinstance(value, ndarray) else value
        return int(pointer or 0).to_bytes(8, "little")
    given = f"a Python {type(value).__name__}" if type(value) in _PYTHON_SCALARS else ""
    scalar = _PYTHON_SCALARS[type(value)](value) if given else value
    if not isinstance(scalar, np.generic | np.ndarray) or scalar.size != 1:
        what = f"{type(value).__module__}.{type(value).__name__}"
        hint = "A kernel reaches only device memory. Pass cp.asarray(it)."
        raise with_finding(
            TypeError(f"Unsupported type {type(value)}"),
            _mismatch(parameter, f"a {what}", hint).finding,
        )
    given = given or f"a {scalar.dtype}"
    if parameter.is_pointer and (scalar.dtype.kind not in "iu" or scalar.nbytes != 8):
        raise _mismatch(parameter, given, "Check the order of the arguments.")
    is_float, wants_float = scalar.dtype.kind == "f", wanted is not None and wanted.kind == "f"
    differs = wanted and not parameter.is_pointer and is_float != wants_float
    if differs or scalar.nbytes < size or (is_float and scalar.nbytes != size):
        hint = (
            f"CuPy passes the bytes without converting them. Pass np.{wanted}(…)." if wanted else ""
        )
        raise _mismatch(parameter, given, hint)
    return scalar.tobytes()[:size]


def _reads_as(given: np.dtype, wanted: np.dtype) -> bool:
    """Bytes may be read as anything and anything as bytes; a complex number is a pair of floats."""
    if 1 in (given.itemsize, wanted.itemsize) or given.kind == "V":
        return True
    size = given.itemsize // (2 if given.kind == "c" else 1)
    return size == wanted.itemsize and (given.kind in "fc") == (wanted.kind == "f")


def _mismatch(parameter: Parameter, given: str, hint: str) -> KernelError:
    return KernelError(
        bad_argument(f"the kernel takes `{parameter.declared}`, and got {given}", hint)
    )
