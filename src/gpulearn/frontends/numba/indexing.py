"""For `--unoptimized`: has each index held against its own axis, which PTX alone cannot show.

The marks that this puts in a kernel change how it is optimised, so they are not there by default.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.np import arrayobj

from gpulearn.frontends.device import current_device

_WORD = ir.IntType(64)
_SIGNATURE = ir.FunctionType(ir.VoidType(), [_WORD] * 3)


def _with_marks(original: Callable[..., Any]) -> Callable[..., Any]:
    def basic_indexing(
        context: Any, builder: Any, type_: Any, array: Any, kinds: Any, indices: Any, **options: Any
    ) -> Any:
        if current_device().unoptimized and not options.get("boundscheck"):
            extents = cgutils.unpack_tuple(builder, array.shape, type_.ndim)
            for axis, (kind, index, extent) in enumerate(
                zip(kinds, indices, extents, strict=False)
            ):
                if isinstance(kind, types.Integer):
                    wrapped = arrayobj.fix_integer_index(context, builder, kind, index, extent)
                    text = f"checkindex.s64 $0, $1, $2, {axis};"
                    operands = [wrapped, extent, builder.ptrtoint(array.data, _WORD)]
                    builder.asm(_SIGNATURE, text, "l,l,l", operands, side_effect=True)
                elif not isinstance(kind, types.SliceType):  # `...` and None move the later axes
                    break
        return original(context, builder, type_, array, kinds, indices, **options)

    return basic_indexing


def install() -> None:
    arrayobj.basic_indexing = _with_marks(arrayobj.basic_indexing)
