"""A compiled module of CUDA C++: its kernels, their parameters, and its variables."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from gpulearn.emulator.launch import Array, Kernel, Source
from gpulearn.findings import Finding, KernelError
from gpulearn.frontends import local_arrays, sources
from gpulearn.frontends.cupy import compiler, declarations, headers, instrumenting
from gpulearn.frontends.cupy.declarations import Declarations, Parameter
from gpulearn.frontends.variables import ModuleVariables
from gpulearn.ptx.assembler import with_register_cap
from gpulearn.ptx.parser import parse


class Build:
    """One compilation of a module, with its variables."""

    def __init__(
        self,
        ptx: str,
        symbols: dict[str, str],
        source: Source,
        declared: Declarations,
        instrumented: str = "",
    ) -> None:
        self.ptx, self.symbols, self.source, self._declared = ptx, symbols, source, declared
        self._instrumented = instrumented
        self.module = parse(ptx)
        self.variables = ModuleVariables(ptx)
        included = (
            Source(file, file, Path(file).read_text(errors="replace"))
            for file in self.module.files
            if file != compiler.FILE and headers.is_users(file)
        )
        self._sources = (source, *included)

    def kernel(self, name: str, language: str = "cuda") -> Kernel:
        entry = self.symbols.get(name, name)
        kernels = [symbol for symbol, it in self.module.functions.items() if it.is_kernel]
        if entry not in kernels:
            hint = f"It has {', '.join(kernels)}." if kernels else "It has no __global__ function."
            if re.search(rf"\b{re.escape(name.split('<')[0])}\s*\(", self.source.text):
                hint = 'Declare it as extern "C" __global__, or C++ changes its name.'
                if "<" in name:
                    hint = "List it, spelt the same, in the RawModule's name_expressions."
            message = f"the source has no kernel named {name}"
            raise KernelError(Finding("bad-launch", message, sources.here(), hint))
        declared = self._declared.local_arrays(entry)
        ptx, local = local_arrays.separate(self.ptx, entry, declared, self._sources)
        arrays = (*self._declared.arrays(self.module), *local)
        return Kernel(
            ptx, entry, name, language, self._sources, arrays, instrumented=self._instrumented
        )

    def parameters(self, kernel: Kernel) -> tuple[list[Parameter], list[int]]:
        """And the bytes of each."""
        sizes = [it.size for it in self.module.functions[kernel.entry].parameters]
        declared = self._declared.parameters(kernel.entry)
        if len(declared) != len(sizes):
            declared = [Parameter(f"argument {n + 1}") for n in range(len(sizes))]
        return declared, sizes

    def placed_variables(self, kernel: Kernel) -> tuple[Array, ...]:
        named = {array.symbol: array for array in kernel.arrays}
        return tuple(
            replace(named.get(it.symbol, it), address=it.address) for it in self.variables.arrays
        )


def build_source(
    source: Source, options: tuple[str, ...], expressions: tuple[str, ...], *, hosted: bool
) -> Build:
    """Compile a module, with the builds that describe and instrument it."""
    given, shift_errors = (source, options, expressions), ""
    try:
        strict = (*options, instrumenting.SHIFTS_AS_ERRORS)
        ptx, symbols = compiler.compile_to_ptx(source, strict, expressions, hosted=hosted)
    except compiler.CompileException as error:
        shift_errors = str(error)
    if shift_errors:  # any other error is raised here
        ptx, symbols = compiler.compile_to_ptx(*given, hosted=hosted)
    if cap := re.search(r"maxrregcount[= ](\d+)", " ".join(options)):
        ptx = with_register_cap(ptx, int(cap[1]))
    declared = declarations.of_source(*given, hosted)
    # A debug build keeps its variables, but still folds a shift of constants.
    is_debug = compiler.settings.unoptimized or {"-G", "--device-debug"} & set(options)
    variables = set() if is_debug else declared.plain_locals()
    shifts = instrumenting.lines_with_bad_shifts(shift_errors)
    shifts |= set() if is_debug else declared.lines_with_variable_shifts()
    instrumented = instrumenting.instrumented_ptx(*given, hosted, variables, shifts)
    return Build(ptx, symbols, source, declared, instrumented)
