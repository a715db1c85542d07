"""The marks of an instrumented build, which `ptx/instrumentation.py` describes."""

from __future__ import annotations

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.decode_context import Form, Step, UnsupportedError, dtype_of
from gpulearn.emulator.isa.table import BITS, decoder, instruction
from gpulearn.emulator.lanes import Lanes
from gpulearn.emulator.taint import merge
from gpulearn.ptx.instrumentation import decode_name
from gpulearn.ptx.syntax import Number, Symbol


@decoder("checkindex", types=("s64",))
def check_index(form: Form) -> Step:
    result, index, extent, axis, symbol = form.operands
    if not (isinstance(axis, Number) and isinstance(symbol, Symbol)):
        raise UnsupportedError
    read_index, read_extent = form.reader(index, "u64"), form.reader(extent, "u64")
    write, read_marks = form.writer(result, "u64"), form.marks(index)
    site, name = form.site, decode_name(symbol.name)

    def step(batch: Batch) -> None:
        indices, extents, marks = read_index(batch), read_extent(batch), read_marks(batch)
        outside = indices >= extents  # a negative index counts as huge
        if outside.any() and (outside := outside & batch.active.mask).any():
            numbers = [batch.active.widen(values.view(np.int64)) for values in (indices, extents)]
            for observer in batch.observers:
                doubt = observer.on_outside_axis(site, name, axis.value, outside, *numbers)
                marks = merge((marks, batch.shadows.mark(doubt, site)))
        write(batch, indices, marks)

    return step


@decoder("uninit", types=BITS)
def uninitialized(form: Form) -> Step:
    """Zero, unless an experiment asks for other bytes."""
    result, symbol, _ = form.operands
    if not isinstance(symbol, Symbol):
        raise UnsupportedError
    write, dtype = form.writer(result, form.type), dtype_of(form.type)
    site, name = form.site, decode_name(symbol.name)
    site.position = (symbol.name, 0, 0)

    def step(batch: Batch) -> None:
        positions, byte = batch.launch.padding
        values = np.full(dtype.itemsize, byte * (site.position in positions), np.uint8).view(dtype)
        doubts = (
            observer.on_unset_variable(site, name, batch.size) for observer in batch.observers
        )
        write(batch, values, merge(batch.shadows.mark(doubt, site) for doubt in doubts))

    return step


@instruction("opaque", types=("b32",))
def opaque(a: Lanes) -> Lanes:
    return a
