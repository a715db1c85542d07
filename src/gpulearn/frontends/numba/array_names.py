"""Records the names and shapes of a kernel's arrays, which PTX loses, during Numba's lowering."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from typing import Any

from numba import cuda
from numba.cuda import cudaimpl, target
from numba.cuda.cudadrv import nvvm

from gpulearn.emulator.launch import Array

_constants = itertools.count(1)


@dataclass(frozen=True)
class DeclaredArray:
    """A shared, local or constant array that a kernel declares."""

    space: str
    array: Array


def declared_in(library: Any) -> list[DeclaredArray]:
    """Return the arrays of a kernel and of the device functions that it calls."""
    libraries = [library, *_linked(library)]
    return list(
        dict.fromkeys(
            declared for each in libraries for declared in vars(each).get("_declared", ())
        )
    )


def export(library: Any) -> list[Any]:
    """Return a library's arrays as plain data, for Numba's disk cache."""
    return [astuple(declared) for declared in declared_in(library)]


def restore(library: Any, exported: list[Any]) -> None:
    """Give a library from the disk cache the arrays that `export` returned."""
    library._declared = [DeclaredArray(space, Array(*array)) for space, array in exported]


def _linked(library: Any) -> Iterator[Any]:
    for other in getattr(library, "_linking_libraries", ()):
        yield other
        yield from _linked(other)


def _note(context: Any, space: str, array: Array) -> None:
    if array.name.isidentifier():  # and so not one of the compiler's temporaries
        notes = vars(context.active_code_library).setdefault("_declared", [])
        notes.append(DeclaredArray(space, array))


def current_statement() -> tuple[Any, Any]:
    """Return the statement that is being lowered, and the function that it is in."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "lower_inst":
        frame = frame.f_back
    return (frame.f_locals["inst"], frame.f_locals["self"]) if frame else (None, None)


def _assignment() -> tuple[Any, Any]:
    statement, function = current_statement()
    return (statement, function) if type(statement).__name__ == "Assign" else (None, None)


def _name_of(variable: Any) -> str:
    return str(variable.unversioned_name)


def _note_shared_and_local(original: Callable[..., Any]) -> Callable[..., Any]:
    def generic_array(context: Any, builder: Any, **facts: Any) -> Any:
        value = original(context, builder, **facts)
        if statement := _assignment()[0]:
            shape = tuple(extent for extent in facts["shape"] if extent)
            itemsize = context.get_abi_sizeof(context.get_data_type(facts["dtype"]))
            array = Array(_name_of(statement.target), shape, itemsize, symbol=facts["symbol_name"])
            is_local = facts["addrspace"] == nvvm.ADDRSPACE_LOCAL
            _note(context, "local" if is_local else "shared", array)
        return value

    return generic_array


def _constant_name(statement: Any, function: Any) -> str:
    """Return the name given to `cuda.const.array_like`'s result, or else the global's."""
    for block in function.blocks.values():
        for other in block.body:
            call: Any = getattr(other, "value", None)
            if getattr(call, "op", "") == "call" and statement.target in call.args:
                callee = getattr(function.typeof(call.func.name), "typing_key", None)
                if callee is cuda.const.array_like and _name_of(other.target).isidentifier():
                    return _name_of(other.target)
    return str(getattr(statement.value, "name", ""))


def _note_constants(original: Callable[..., Any]) -> Callable[..., Any]:
    def make_constant_array(context: Any, builder: Any, type_: Any, values: Any) -> Any:
        module, before = builder.module, set(builder.module.globals)
        value = original(context, builder, type_, values)
        statement, function = _assignment()
        for old in set(module.globals) - before if statement else ():
            # Every module numbers these from 0, and NVVM renames those that meet.
            variable = module.globals.pop(old)
            variable.name = f"_cudapy_cmem_{next(_constants)}"
            module.globals[variable.name] = variable
            strides = values.strides if values.flags.fnc else ()
            name = _constant_name(statement, function)
            array = Array(name, values.shape, values.itemsize, 0, variable.name, strides)
            _note(context, "const", array)
        return value

    return make_constant_array


def install() -> None:
    """Make Numba's lowering record each array that it declares."""
    cudaimpl._generic_array = _note_shared_and_local(cudaimpl._generic_array)
    context = target.CUDATargetContext
    context.make_constant_array = _note_constants(context.make_constant_array)
