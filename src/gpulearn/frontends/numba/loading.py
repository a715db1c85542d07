"""Loads a compiled kernel as the driver would: a module with variables, and a function in it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cuda.bindings import driver as binding
from numba.cuda import dispatcher
from numba.cuda.cudadrv import devices
from numba.cuda.cudadrv import driver as numba_driver
from numba.cuda.memory_management import nrt

from gpulearn import user_code
from gpulearn.device import local_arrays
from gpulearn.device.emulated import current_target
from gpulearn.device.pointers import ModuleVariables
from gpulearn.diagnostics.exceptions import unsupported
from gpulearn.emulator.launch import Array, Kernel, Source
from gpulearn.frontends.numba import array_names, instrumentation, linking
from gpulearn.frontends.numba.linking import GRID_SYNC_PTX
from gpulearn.profiler.occupancy import occupancy, warps_that_fit
from gpulearn.ptx.instrumentation import if_marked
from gpulearn.ptx.linking import merge
from gpulearn.ptx.parser import parse
from gpulearn.ptx.ptxas import resources, with_register_cap
from gpulearn.ptx.syntax import PtxError
from gpulearn.target import MAX_BLOCK_THREADS, WARP


class LoadedModule:
    """Linked PTX, and what is known of it. Its public methods are those that Numba calls."""

    initialized = True

    def __init__(self, ptx: str, files: tuple[Source, ...], arrays: tuple[Array, ...]) -> None:
        self.ptx, self.files, self.arrays = ptx, files, arrays
        self._variables: ModuleVariables | None = None

    def get_function(self, name: str) -> LoadedKernel:
        """Return a kernel of the module."""
        return LoadedKernel(self, name, name)

    def get_global_symbol(self, name: str) -> tuple[Any, int]:
        """Return a variable's pointer and size.

        A debug build leaves its exception in variables, which the host then reads.
        """
        self._variables = self._variables or ModuleVariables(self.ptx)
        allocation = self._variables.allocations[name]
        pointer, size = binding.CUdeviceptr(allocation.address), allocation.data.size
        return numba_driver.MemoryPointer(devices.get_context(), pointer, size), size

    @property
    def variables(self) -> tuple[Array, ...]:
        """The variables that the host can reach: none until it has asked for one."""
        return self._variables.arrays if self._variables else ()


class LoadedKernel:
    """A kernel of a loaded module, in place of the driver's function handle."""

    def __init__(
        self, module: LoadedModule, entry: str, users_name: str, instrumented: str = ""
    ) -> None:
        self.module, self.name, self.kernel = module, entry, self
        self.code = Kernel(
            module.ptx,
            entry,
            users_name,
            "numba",
            module.files,
            module.arrays,
            instrumented=instrumented,
        )
        self.is_cooperative = "cudaCGSynchronize" in module.ptx

    @functools.cached_property
    def max_threads(self) -> int:
        """The largest block that its launch bounds and registers allow."""
        bound = parse(self.code.ptx).functions[self.name].max_threads or MAX_BLOCK_THREADS
        needs = resources(self.code.ptx, self.name, current_target().capability)
        return min(bound, MAX_BLOCK_THREADS, WARP * warps_that_fit(needs.registers if needs else 1))

    @property
    def attrs(self) -> Any:
        """The kernel's resources, as ptxas counts them."""
        needs = resources(self.code.ptx, self.name, current_target().capability)
        if needs is None:
            raise unsupported("the attributes of a kernel that ptxas cannot assemble")
        return numba_driver.FuncAttr(
            regs=needs.registers,
            shared=needs.shared_bytes,
            local=needs.stack_bytes,
            const=needs.constant_bytes,
            maxthreads=self.max_threads,
        )

    def set_shared_memory_carveout(self, percent: int) -> None:
        """Do nothing: the emulator has no L1 cache to trade for shared memory."""

    def cache_config(self, **preferences: bool) -> None:
        """Do nothing: the emulator has no L1 cache."""


def _identifiable(shared: list[Array]) -> tuple[Array, ...]:
    """Return the shared arrays that an address identifies.

    Dynamic arrays all start at one byte, so with several an address may be any of theirs.
    """
    dynamic = {(array.name, array.itemsize) for array in shared if not array.shape}
    return tuple(array for array in shared if array.shape or len(dynamic) == 1)


def _link(library: Any) -> tuple[str, tuple[Source, ...]]:
    ptx, linked = linking.link(library)
    return merge([ptx, GRID_SYNC_PTX]) if library.use_cooperative else ptx, linked


def _instrumented(library: Any) -> str:
    """Compile the second build. It is empty if it would show nothing."""
    modules = instrumentation.instrumented_ir(library.llvm_strs)
    if not modules:
        return ""
    second = object.__new__(type(library))  # `copy` would serialize it, and refuse linked files
    vars(second).update(vars(library), _llvm_strs=modules, _ptx_cache={})
    return if_marked(_link(second)[0])


def _load(library: Any, function: Any) -> LoadedKernel:
    entry = library._entry_name
    ptx, linked = _link(library)
    if library._max_registers:
        ptx = with_register_cap(ptx, int(library._max_registers))
    files = user_code.python_sources(parse(ptx).files, function.__code__.co_filename) + linked
    linking.check_references(ptx, entry, files)
    declared = array_names.declared_in(library)
    local = [item.array for item in declared if item.space == "local"]
    ptx, arrays = local_arrays.separate(ptx, entry, local, files)
    arrays += _identifiable([item.array for item in declared if item.space == "shared"])
    arrays += tuple(item.array for item in declared if item.space == "const")
    return LoadedKernel(
        LoadedModule(ptx, files, arrays), entry, function.__name__, _instrumented(library)
    )


def _load_first(original: Callable[[Any], None]) -> Callable[[Any], None]:
    """Load a kernel before Numba binds it, so that Numba never assembles it."""

    def bind(compiled: Any) -> None:
        library = compiled._codelibrary
        try:
            if not library._cufunc_cache:
                library._cufunc_cache[0] = _load(library, compiled.py_func)
        except PtxError as error:
            raise unsupported(f"the PTX of {compiled.py_func.__name__} ({error})") from None
        original(compiled)

    return bind


def _load_allocator(runtime: Any) -> None:
    """Load the kernels that count allocations, which NUMBA_CUDA_ENABLE_NRT needs."""
    ptx = linking.compile_file(Path(nrt.get_include(), "memsys.cu"))
    runtime._memsys_module = LoadedModule(ptx, (), ())


def _blocks_per_multiprocessor(
    context: Any, func: LoadedKernel, blocksize: int, memsize: int, flags: Any = None
) -> int:
    needs = func.attrs
    if not 0 < blocksize <= needs.maxthreads:
        return 0
    return occupancy(current_target(), blocksize, needs.regs, needs.shared + memsize).blocks_per_sm


def _largest_block(context: Any, func: LoadedKernel, *limits: Any, **more: Any) -> tuple[Any, int]:
    """Answer `get_max_potential_block_size`.

    Numba itself ignores the limits, and gives a status where the grid size used to be.
    """
    return binding.CUresult.CUDA_SUCCESS, func.max_threads


def _refuse_image(*arguments: Any) -> None:
    raise unsupported("loading a module through Numba's driver API; use cuda.jit(link=[...])")


def install() -> None:
    """Replace Numba's loading of modules, and its occupancy queries."""
    numba_driver.load_module_image = _refuse_image
    dispatcher._Kernel.bind = _load_first(dispatcher._Kernel.bind)
    nrt._Runtime._compile_memsys_module = _load_allocator
    numba_driver.Context.get_active_blocks_per_multiprocessor = _blocks_per_multiprocessor
    numba_driver.Context.get_max_potential_block_size = _largest_block
