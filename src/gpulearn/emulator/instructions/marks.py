"""`checkindex`, which is not PTX: the Numba frontend can put one before each use of an index."""

from __future__ import annotations

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.events import BadIndex
from gpulearn.emulator.form import Form, Step
from gpulearn.emulator.instructions.table import decoder


@decoder("checkindex", types=("s64",))
def check_index(form: Form) -> Step:
    readers = [form.reader(operand, "s64") for operand in form.operands]

    def step(batch: Batch) -> None:
        group = batch.active
        index, extent, start, axis = (group.pick(read(batch)) for read in readers)
        outside = (index < 0) | (index >= extent)
        if outside.any():
            n = int(np.argmax(outside))
            region = batch.memory.find(int(start[n]))
            name = region.name_at(int(start[n]) - region.address) if region else "an array"
            numbers = (int(it[n]) for it in (group.lanes, index, axis, extent))
            event = BadIndex(form.site, name, *numbers)
            for observer in batch.observers:
                observer.on_bad_index(event)

    return step
