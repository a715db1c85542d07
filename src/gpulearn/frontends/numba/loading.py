"""What the driver makes of a compiled kernel: a module with variables, and a function in it."""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from typing import Any

from cuda.bindings import driver as binding
from numba.cuda import dispatcher
from numba.cuda.cudadrv import devices
from numba.cuda.cudadrv import driver as numba_driver

from gpulearn.analysis.cards import EMULATED
from gpulearn.analysis.occupancy import occupancy, warps_that_fit
from gpulearn.emulator.launch import MAX_BLOCK_THREADS, WARP, Array, Kernel
from gpulearn.frontends import sources
from gpulearn.frontends.failures import unsupported
from gpulearn.frontends.numba import linking, local_arrays, naming
from gpulearn.frontends.variables import ModuleVariables
from gpulearn.ptx.assembler import resources
from gpulearn.ptx.parser import parse
from gpulearn.ptx.syntax import PtxError


class Loaded:
    """Stands for both the module and its one kernel, under the names that Numba asks for."""

    initialized = True

    def __init__(self, library: Any, function: Any) -> None:
        self.name = library._entry_name
        self.module = self.kernel = self.handle = self
        self._variables: ModuleVariables | None = None
        ptx, linked = linking.link(library)
        if library._max_registers:
            header = rf"\.entry {re.escape(self.name)}\([^)]*\)"
            ptx = re.sub(header, rf"\g<0>\n.maxnreg {int(library._max_registers)}", ptx)
        files = sources.python_sources(parse(ptx).files, function.__code__.co_filename) + linked
        linking.check_references(ptx, self.name, files)
        declared = naming.declared_in(library)
        local = [it.array for it in declared if it.space == "local"]
        ptx, arrays = local_arrays.separate(ptx, self.name, local, files)
        arrays += _told_apart([it.array for it in declared if it.space == "shared"])
        arrays += tuple(it.array for it in declared if it.space == "const")
        self.code = Kernel(ptx, self.name, function.__name__, "numba", files, arrays)

    def get_global_symbol(self, name: str) -> tuple[Any, int]:
        """A debug build leaves its exception in variables, which the host then reads."""
        self._variables = self._variables or ModuleVariables(self.code.ptx)
        allocation = self._variables.allocations[name]
        pointer, size = binding.CUdeviceptr(allocation.address), allocation.data.size
        return numba_driver.MemoryPointer(devices.get_context(), pointer, size), size

    def variables(self) -> tuple[Array, ...]:
        """None, until the host has asked for one: the emulator keeps its own copies."""
        named = {it.symbol: it for it in self.code.arrays}
        held = self._variables.arrays if self._variables else ()
        return tuple(replace(named.get(it.symbol, it), address=it.address) for it in held)

    @functools.cached_property
    def most_threads(self) -> int:
        bound = parse(self.code.ptx).functions[self.name].max_threads or MAX_BLOCK_THREADS
        needs = resources(self.code.ptx, self.name)
        return min(bound, MAX_BLOCK_THREADS, WARP * warps_that_fit(needs.registers if needs else 1))

    @property
    def attrs(self) -> Any:
        needs = resources(self.code.ptx, self.name)
        if needs is None:
            raise unsupported("the attributes of a kernel that ptxas cannot assemble")
        return numba_driver.FuncAttr(
            regs=needs.registers,
            shared=needs.shared_bytes,
            local=needs.stack_bytes,
            const=needs.constant_bytes,
            maxthreads=self.most_threads,
        )

    def set_shared_memory_carveout(self, percent: int) -> None:
        """The emulator has no L1 cache to trade for shared memory."""

    def cache_config(self, **preferences: bool) -> None:
        """As for the carveout."""


def _told_apart(shared: list[Array]) -> tuple[Array, ...]:
    """Dynamic arrays all start at one byte, so with several an address may be any of theirs."""
    dynamic = {(it.name, it.itemsize) for it in shared if not it.shape}
    return tuple(it for it in shared if it.shape or len(dynamic) == 1)


def _bind(compiled: Any) -> None:
    library = compiled._codelibrary
    try:
        library._cufunc_cache[0] = Loaded(library, compiled.py_func)
    except PtxError as error:
        raise unsupported(f"the PTX of {compiled.py_func.__name__} ({error})") from None


def _blocks_per_multiprocessor(
    context: Any, func: Loaded, blocksize: int, memsize: int, flags: Any = None
) -> int:
    needs = func.attrs
    if not 0 < blocksize <= needs.maxthreads:
        return 0
    return occupancy(EMULATED, blocksize, needs.regs, needs.shared + memsize).blocks_per_sm


def _largest_block(context: Any, func: Loaded, *limits: Any, **more: Any) -> tuple[Any, int]:
    """Numba itself ignores the limits, and gives a status where the grid size used to be."""
    return binding.CUresult.CUDA_SUCCESS, func.most_threads


def install() -> None:
    dispatcher._Kernel.bind = _bind
    numba_driver.Context.get_active_blocks_per_multiprocessor = _blocks_per_multiprocessor
    numba_driver.Context.get_max_potential_block_size = _largest_block
