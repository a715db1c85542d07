"""Gives a kernel's variables their addresses, and finds the region behind any address."""

from __future__ import annotations

import numpy as np

from gpulearn.emulator.launch import MAX_EMULATED_BYTES, SMALL_IS_ENOUGH, Array, Launch
from gpulearn.emulator.memory import SLOT_BITS, Allocation, Memory, poisoned
from gpulearn.emulator.placement import placements
from gpulearn.emulator.program import Program
from gpulearn.emulator.regions import WINDOW_BITS, WINDOWS, Region, window_address
from gpulearn.emulator.statics import initialise
from gpulearn.findings import gap
from gpulearn.ptx.syntax import TYPE_BYTES, Variable


def _padded(size: int) -> int:
    return -(-max(size, 1) // 16) * 16


def _is_drivers(variable: Variable) -> bool:
    return variable.name.startswith("%")


class Layout:
    """Global regions last for the launch. Shared and local ones are made afresh for each batch."""

    def __init__(self, program: Program, launch: Launch, memory: Memory) -> None:
        self.program, self.launch, self.memory = program, launch, memory
        self.addresses: dict[str, int] = {}
        self._windows: list[Variable] = []
        self._globals: dict[int, Region] = {}
        self._private: dict[int, Region] = {}
        self._blocks = 0
        self._skews = {name: place.skew for name, place in placements(launch.kernel).items()}
        self._deeper: dict[int, dict[str, int]] = {}  # by depth of recursion
        self._used = [
            v for v in program.names.variables.values() if v.name in program.names.addressed
        ]
        self._place(self._used)

    def _frame(self) -> dict[str, int]:
        """Room for every local variable, and for the arguments of calls, which share one region."""
        parameters, addresses = self.program.names.parameters, {}
        passed = [it for it in self._used if it.space == "param" and it.name not in parameters]
        if passed:
            base = self._window(Variable("", "param", "b8", sum(_padded(it.size) for it in passed)))
            for variable in passed:
                addresses[variable.name], base = base, base + _padded(variable.size)
        return addresses | {it.name: self._window(it) for it in self._used if it.space == "local"}

    def addresses_at(self, depth: int) -> dict[str, int]:
        if depth not in self._deeper:
            self._deeper[depth] = self.addresses | self._frame() if depth else self.addresses
        return self._deeper[depth]

    def _place(self, variables: list[Variable]) -> None:
        self.addresses |= self._frame()
        dynamic = [it for it in variables if it.space == "shared" and not it.size]
        if dynamic:  # every dynamic array starts at the same byte
            base = self._window(Variable(dynamic[0].name, "shared", "b8", self.launch.shared_bytes))
            self.addresses |= {variable.name: base for variable in dynamic}
        for variable in variables:
            if variable.space in ("global", "const"):
                self._module_variable(variable)
            elif variable.name not in self.addresses:
                self.addresses[variable.name] = self._window(variable)
        self.static_shared_bytes = sum(
            it.size for it in variables if it.space == "shared" and not _is_drivers(it)
        )

    def _window(self, variable: Variable) -> int:
        self._windows.append(variable)
        if len(self._windows) >= WINDOWS or variable.size > 1 << (WINDOW_BITS - 1):
            raise gap(f"as much shared or local memory as {self.launch.kernel.name} has")
        return self._window_start(len(self._windows))

    def _window_start(self, number: int) -> int:
        """A variable has the alignment that it would have on a GPU, and no more."""
        return window_address(number) + self._skews.get(self._windows[number - 1].name, 0)

    def _module_variable(self, variable: Variable) -> int:
        """These keep their values from one launch to the next. The host may hold them."""
        held = (
            self.memory.find(it.address) for it in self.launch.arrays if it.symbol == variable.name
        )
        allocation, fresh = next(held, None), False
        if allocation is None:
            key = (self.launch.kernel.ptx, variable.name)
            allocation, fresh = self.memory.static(key, variable.size)
        self.addresses[variable.name] = allocation.address
        arrays = self._facts(variable) or (Array(variable.name, (), TYPE_BYTES[variable.type]),)
        self._add_global(allocation, variable.space, arrays)
        if fresh:
            initialise(allocation.data, variable, self._pointer_to)
        return allocation.address

    def _pointer_to(self, name: str) -> int:
        names = self.program.names
        return names.functions.get(name) or self._module_variable(names.variables[name])

    def _facts(self, variable: Variable) -> tuple[Array, ...]:
        return tuple(array for array in self.launch.kernel.arrays if array.symbol == variable.name)

    def _grain(self, space: str) -> int:
        narrowest = self.program.names.narrowest
        return min(narrowest.get(space, 4), narrowest.get(None, 4))

    def _add_global(self, allocation: Allocation, space: str, arrays: tuple[Array, ...]) -> Region:
        data = allocation.data
        grain = min(self._grain(space), self._grain("global"))
        region = Region(space, allocation.address, data, data.size, grain, arrays)
        self._globals[allocation.slot] = region
        return region

    def bytes_per_block(self) -> int:
        lanes = self.launch.block_lanes
        return sum(it.size * (1 if it.space == "shared" else lanes) for it in self._windows)

    def start_batch(self, blocks: int) -> None:
        self._private, self._blocks = {}, blocks

    def find(self, address: int) -> Region | None:
        if address >> 32:
            return self._globals.get(address >> SLOT_BITS) or self._open_global(address)
        return self._private.get(address >> WINDOW_BITS) or self._open_window(
            address >> WINDOW_BITS
        )

    def _open_global(self, address: int) -> Region | None:
        allocation = self.memory.find(address)
        if allocation is None:
            return None
        arrays = (it for it in self.launch.arrays if it.address >> SLOT_BITS == allocation.slot)
        region = self._add_global(allocation, "global", tuple(arrays))
        if region.size > MAX_EMULATED_BYTES:
            message = (
                f"{region.name_at(0)}, at {region.size / 2**30:.1f} GiB, is too large to check"
            )
            hint = (
                f"The limit is {MAX_EMULATED_BYTES >> 30} GiB for each array, and "
                f"a million elements would do. {SMALL_IS_ENOUGH}"
            )
            raise self.launch.refusal("unsupported", message, hint)
        return region

    def _open_window(self, number: int) -> Region | None:
        if not 1 <= number <= len(self._windows):
            return None
        variable, address = self._windows[number - 1], self._window_start(number)
        space, size, arrays = variable.space, variable.size, self._facts(variable)
        position = self.program.names.parameters.get(variable.name)
        if position is not None:
            data = np.frombuffer(self.launch.arguments[position], np.uint8).copy()
            region = Region(space, address, data, size, 1, arrays)
        else:
            owners = self._blocks * (1 if space == "shared" else self.launch.block_lanes)
            data = poisoned(owners * _padded(size))
            region = Region(space, address, data, size, self._grain(space), arrays, _padded(size))
            if _is_drivers(variable):
                data[:], region.is_preset = 0, True
        self._private[number] = region
        return region
