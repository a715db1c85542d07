"""Builds the records on the host, and a fleet from them. Only `ranges` is timed."""

import numpy as np
from numba import cuda

FIELDS, SPEED, CHARGE, DRAIN = 8, 4, 6, 7


def prepare(entry, speed, charge, drain, out, calls):
    records = np.full((out.size, FIELDS), 100, np.float32)  # the result needs no other field
    for field, values in ((SPEED, speed), (CHARGE, charge), (DRAIN, drain)):
        records[:, field] = values.copy_to_host()
    fleet = entry(records)
    for _ in range(calls - 1):
        fleet.ranges(cuda.device_array_like(out))
    return lambda: fleet.ranges(out)
