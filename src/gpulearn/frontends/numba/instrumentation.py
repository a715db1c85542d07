"""Instruments a Numba kernel: checks each index against its axis, and marks fresh local arrays.

PTX cannot show either mistake. It has only addresses, and Numba's zeros or the optimizer's erase an
uninitialized array. Lowering leaves comments in the LLVM IR, so the kernel compiles as it would
without them, and `instrumented_ir` turns them into code for a second build.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, cudaimpl, types
from numba.cuda.cudadrv import nvvm
from numba.cuda.np import arrayobj

from gpulearn.frontends.numba import array_names
from gpulearn.ptx.instrumentation import encode_name

_WORD = ir.IntType(64)
# An index that leaves a whole 1-D array shows in its address, and needs no second build.
_WANTED = "gpulearn wanted"
_CODE = "gpulearn code "  # starts a comment that is an instruction in the second build
_OPERAND = re.compile(r"\S+ ; gpulearn operand (\S+)\n")  # and one that replaces an operand

# The select lets the optimizer drop a check that it can prove, and keep local arrays in registers.
_CHECK_INDEX = (
    "%{new}.inside = icmp ult {index}, {extent}",
    '%{new}.checked = call i64 asm "checkindex.s64 $0, $1, $2, {axis}, {name};", "=l,l,l"'
    "({index}, i64 {extent}) nounwind readnone",
    "%{new} = select i1 %{new}.inside, {index}, i64 %{new}.checked",
)
_FILL_LOCAL = (
    '%{new} = call i64 asm "uninit.b64 $0, {name}, 0;", "=l"() nounwind readnone',
    "%{new}.data = extractvalue {array}, {field}",
    "%{new}.start = bitcast {element}* %{new}.data to i{bits}*",
    "call void @gpulearn.fill.{bits}(i{bits}* %{new}.start, i64 {count}, i64 %{new})",
)
_FILL = """
define internal void @gpulearn.fill.{bits}(i{bits}* %start, i64 %count, i64 %wide) alwaysinline {{
entry:
  %value = {narrow} i64 %wide to i{bits}
  br label %loop
loop:
  %index = phi i64 [0, %entry], [%next, %loop]
  %element = getelementptr inbounds i{bits}, i{bits}* %start, i64 %index
  store i{bits} %value, i{bits}* %element
  %next = add nuw nsw i64 %index, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}}
"""


def instrumented_ir(modules: Sequence[str]) -> list[str]:
    """Return the modules with their marks, or none if they have nothing to show."""
    return list(map(_expand, modules)) if any(_WANTED in module for module in modules) else []


def _expand(module: str) -> str:
    sizes = sorted(set(re.findall(r"@gpulearn\.fill\.(\d+)", module)))
    module = _OPERAND.sub(r"\1", module.replace(f"; {_CODE}", ""))
    fills = (_FILL.format(bits=n, narrow="bitcast" if n == "64" else "trunc") for n in sizes)
    return module + "".join(fills)


def _add_code(builder: Any, instructions: Sequence[str], **fields: object) -> str:
    """Add instructions to the second build alone, and return the value that they call `new`."""
    new = builder.block.scope.register("gpulearn", deduplicate=True)
    line = builder.debug_metadata
    suffix = f", !dbg {line.get_reference()}" if line is not None else ""
    for instruction in instructions:
        builder.comment(_CODE + instruction.format(new=new, **fields) + suffix)
    return f"%{new}"


def _typed(value: Any) -> str:
    return f"{value.type} {value.get_reference()}"


def _indexed_name() -> str:
    """Return the name of the first array in the statement: a subscript's, or an atomic's."""
    statement, function = array_names.current_statement()
    if hasattr(getattr(statement, "value", None), "op"):  # an assignment: leave out its target
        statement = statement.value
    variables = statement.list_vars() if statement else []
    arrays = (v for v in variables if isinstance(function.typeof(v.name), types.Array))
    name = next((str(variable.unversioned_name) for variable in arrays), "")
    return name if name.isidentifier() else "an array"


def _note_indices(original: Callable[..., Any]) -> Callable[..., Any]:
    """Mark each index. Subscripts, slices and atomics all compute their address here."""

    @functools.wraps(original)
    def get_item_pointer(
        context: Any,
        builder: Any,
        aryty: Any,
        ary: Any,
        inds: Any,
        wraparound: bool = False,
        boundscheck: bool = False,
    ) -> Any:
        if boundscheck or any(index.type != _WORD for index in inds):
            return original(context, builder, aryty, ary, inds, wraparound, boundscheck)
        extents, name = cgutils.unpack_tuple(builder, ary.shape, aryty.ndim), _indexed_name()
        if aryty.ndim > 1 or isinstance(aryty, types.NestedArray):
            builder.comment(_WANTED)
        noted = []
        for axis, (index, extent) in enumerate(zip(inds, extents, strict=False)):
            if wraparound:
                is_negative = builder.icmp_signed("<", index, _WORD(0))
                index = builder.select(is_negative, builder.add(extent, index), index)
            fields = {"index": _typed(index), "extent": extent.get_reference(), "axis": axis}
            checked = _add_code(builder, _CHECK_INDEX, name=encode_name(name), **fields)
            either = f"{index.get_reference()} ; gpulearn operand {checked}\n"
            noted.append(ir.FormattedConstant(_WORD, either))
        return original(context, builder, aryty, ary, noted)

    return get_item_pointer


def _note_views(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def make_view(context: Any, builder: Any, *arguments: Any) -> Any:
        builder.comment(_WANTED)
        return original(context, builder, *arguments)

    return make_view


def _note_local_arrays(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def generic_array(context: Any, builder: Any, **facts: Any) -> Any:
        value, dtype = original(context, builder, **facts), facts["dtype"]
        has_padding = isinstance(dtype, types.Record) and dtype.aligned  # which a copy takes along
        if facts["addrspace"] == nvvm.ADDRSPACE_LOCAL and not has_padding:
            element, shape = context.get_data_type(dtype), facts["shape"]
            unit = min(context.get_abi_alignment(element), 8)
            model = context.data_model_manager[types.Array(dtype, len(shape), "C")]
            target = getattr(array_names.current_statement()[0], "target", None)
            name = str(target.unversioned_name) if target else ""
            _add_code(
                builder,
                _FILL_LOCAL,
                name=encode_name(name if name.isidentifier() else "a local array"),
                array=_typed(value),
                field=model.get_field_position("data"),
                element=element,
                bits=8 * unit,
                count=math.prod(shape) * context.get_abi_sizeof(element) // unit,
            )
            builder.comment(_WANTED)
        return value

    return generic_array


def install() -> None:
    """Make Numba's lowering leave the comments that `instrumented_ir` expands."""
    cgutils.get_item_pointer = _note_indices(cgutils.get_item_pointer)
    arrayobj.make_view = _note_views(arrayobj.make_view)
    cudaimpl._generic_array = _note_local_arrays(cudaimpl._generic_array)
