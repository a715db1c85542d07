"""The driver that Triton asks for a target, and hands its launches to."""

from __future__ import annotations

import importlib
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.cache import get_cache_manager

from gpulearn.emulator import launch as limits
from gpulearn.emulator.launch import Array, Kernel, Launch
from gpulearn.frontends import datasheet, queues, sources
from gpulearn.frontends import device as card
from gpulearn.frontends.arrays import dtype_named
from gpulearn.frontends.compile_time import compiling
from gpulearn.frontends.failures import bad_argument, unsupported, with_finding
from gpulearn.frontends.layouts import check_layouts
from gpulearn.frontends.triton import descriptors
from gpulearn.frontends.triton.bare_loads import bare_loads
from gpulearn.ptx.parser import parse

SCALARS = {
    **{f"{kind}{bits}": f"{kind}{bits // 8}" for kind in "iu" for bits in (8, 16, 32, 64)},
    **{"i1": "?", "u1": "?", "fp16": "f2", "bf16": "bfloat16", "fp32": "f4", "fp64": "f8"},
}
NULL = bytes(8)


def _flatten(name: str, type_: Any, value: Any) -> Iterator[tuple[str, str, Any]]:
    if isinstance(type_, tuple):
        for index, (inner, item) in enumerate(zip(type_, value, strict=True)):
            yield from _flatten(f"{name}[{index}]", inner, item)
    elif type_.startswith("tensordesc"):
        yield from descriptors.fields(name, type_, value)
    else:
        yield name, type_, value


def _pointer(position: int, name: str, value: Any) -> Array:
    if not hasattr(value, "data_ptr"):
        return Array(name, (), 1, int(value or 0))
    tensor = getattr(value, "base", value)  # `triton.reinterpret` wraps a tensor
    if not tensor.is_cuda:
        hint = 'Make the tensor with device="cuda", or move it with .cuda().'
        error = ValueError(
            f"Pointer argument (at {position}) cannot be accessed from Triton (cpu tensor?)"
        )
        raise with_finding(error, bad_argument(f"{name} is a tensor in host memory", hint))
    size = tensor.element_size()
    strides = () if tensor.is_contiguous() else tuple(step * size for step in tensor.stride())
    dtype = str(tensor.dtype).removeprefix("torch.")
    return Array(name, tuple(tensor.shape), size, tensor.data_ptr(), strides=strides, dtype=dtype)


class Launcher:
    @compiling()
    def __init__(self, source: Any, metadata: Any) -> None:
        if metadata.global_scratch_size:
            raise unsupported("Triton's global scratch memory")
        if metadata.profile_scratch_size or "gsan" in metadata.instrumentation_mode:
            raise unsupported(f"Triton's instrumentation mode {metadata.instrumentation_mode}")
        cache, function = get_cache_manager(metadata.hash), source.fn.fn
        paths = (cache.get_file(f"{source.name[:150]}.{stage}") for stage in ("ptx", "ttir"))
        ptx, ir = (Path(path).read_text("utf-8") if path else "" for path in paths)
        files = sources.python_sources(parse(ptx).files, function.__code__.co_filename)
        self.kernel = Kernel(
            ptx, metadata.name, function.__name__, "triton", files, (), bare_loads(ir)
        )
        self.signature, self.metadata = source.signature, metadata

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        stream, _function, _packed, description, enter_hook, exit_hook, *values = rest
        if enter_hook:
            enter_hook(description)
        self._launch(x, y, z, stream, values)
        if exit_hook:
            exit_hook(description)

    def _launch(self, x: int, y: int, z: int, stream: int, values: list[Any]) -> None:
        pairs = zip(self.signature.items(), values, strict=True)
        flat = [item for (name, type_), value in pairs for item in _flatten(name, type_, value)]
        arguments, arrays = [], []
        for position, (name, type_, value) in enumerate(a for a in flat if a[1] != "constexpr"):
            if type_.startswith("*"):
                arrays.append(_pointer(position, name, value))
                arguments.append(arrays[-1].address.to_bytes(8, "little"))
            elif type_ in SCALARS:
                arguments.append(np.array(value).astype(dtype_named(SCALARS[type_])).tobytes())
            else:
                raise unsupported(f"a Triton argument of type {type_}")
        if x * y * z == 0:
            return
        launch = Launch(
            self.kernel,
            (int(x), int(y), int(z)),
            (self.metadata.num_warps * limits.WARP, 1, 1),
            (*arguments, NULL, NULL),  # Triton appends two scratch pointers
            self.metadata.shared,
            tuple(arrays),
            sources.here(),
            limits.MAX_SHARED_BYTES,
            cooperative=self.metadata.launch_cooperative_grid,
        )
        constants = ((name, getattr(value, "value", value)) for name, _, value in flat)
        check_layouts(launch, [(name, value) for name, value in constants if type(value) is int])
        queues.submit(launch, int(stream))


class Utilities:
    def get_device_properties(self, device: int) -> dict[str, int]:
        return {
            "max_shared_mem": limits.MAX_SHARED_BYTES,
            "max_num_regs": card.ATTRIBUTES["MAX_REGISTERS_PER_BLOCK"],
            "multiprocessor_count": card.MULTIPROCESSORS,
            "warpSize": limits.WARP,
            "sm_clock_rate": datasheet.CLOCK_KHZ,
            "mem_clock_rate": datasheet.MEMORY_CLOCK_KHZ,
            "mem_bus_width": datasheet.MEMORY_BUS_BITS,
        }

    @compiling()
    def load_binary(self, name: str, cubin: bytes, shared: int, device: int) -> tuple[Any, ...]:
        """A module, a function, ptxas's counts of registers and spills, and a thread limit."""
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(cubin)
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
            usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        registers, stack = map(int, re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0])
        return name, name, registers, stack // 4, limits.MAX_BLOCK_THREADS

    def unload_module(self, module: str) -> None:
        """Nothing was loaded."""

    def set_printf_fifo_size(self, size: int) -> None:
        """The emulator's buffer has a fixed size."""


class EmulatedDriver:
    launcher_cls = Launcher
    utils = Utilities()

    def get_current_target(self) -> GPUTarget:
        major, minor = card.COMPUTE_CAPABILITY
        return GPUTarget("cuda", major * 10 + minor, limits.WARP)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int = 0) -> int:
        return queues.current_stream("torch")

    def get_device_capability(self, device: int = 0) -> tuple[int, int]:
        return card.COMPUTE_CAPABILITY

    def get_active_torch_device(self) -> Any:
        return importlib.import_module("torch").device("cuda", 0)

    def get_device_interface(self) -> Any:
        return importlib.import_module("torch").cuda

    def get_benchmarker(self) -> Any:
        return importlib.import_module("triton.testing").do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        """The emulator has no cache to flush."""

    def clear_cache(self, cache: None) -> None:
        """The emulator has no cache to flush."""
