"""A module's `__device__` and `__constant__` variables, where the host can reach them too."""

from __future__ import annotations

from gpulearn.emulator.launch import Array
from gpulearn.emulator.memory import Allocation
from gpulearn.emulator.regions import function_address
from gpulearn.emulator.statics import initialise
from gpulearn.frontends.device import current_device
from gpulearn.ptx.parser import parse
from gpulearn.ptx.syntax import TYPE_BYTES


class ModuleVariables:
    """Each is an ordinary allocation. A launch uses them if `arrays` are among its own arrays.

    Otherwise the emulator keeps a copy of its own, which the host cannot reach.
    """

    def __init__(self, ptx: str) -> None:
        module, memory = parse(ptx), current_device().memory
        variables = [it for it in module.variables if it.space in ("global", "const")]
        self.allocations: dict[str, Allocation] = {
            it.name: memory.allocate(it.size) for it in variables
        }
        addresses = {name: function_address(n) for n, name in enumerate(module.functions)}
        addresses |= {name: it.address for name, it in self.allocations.items()}
        for variable in variables:
            initialise(self.allocations[variable.name].data, variable, addresses.__getitem__)
        self.arrays = tuple(
            Array(it.name, (), TYPE_BYTES[it.type], addresses[it.name], it.name) for it in variables
        )
