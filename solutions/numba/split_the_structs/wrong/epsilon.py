# expect: wrong-result
"""Adds 1e-6 to the divisor, which breaks rtol=1e-5 for any drain below 0.1."""

import numpy as np
from numba import cuda, float32

SPEED, CHARGE, DRAIN = 4, 6, 7


@cuda.jit
def ranges_kernel(data, out):
    i = cuda.grid(1)
    if i < out.size:
        group, lane = i // 32, i % 32
        out[i] = (
            data[group, 0, lane] * data[group, 1, lane] / (data[group, 2, lane] + float32(1e-6))
        )


class Fleet:
    """Drone data, laid out for coalesced loads."""

    def __init__(self, records: np.ndarray) -> None:
        self.n = len(records)
        padded = np.ones((-(-self.n // 32) * 32, 3), np.float32)
        padded[: self.n] = records[:, [SPEED, CHARGE, DRAIN]]
        self.data = cuda.to_device(padded.reshape(-1, 32, 3).transpose(0, 2, 1).copy())

    def ranges(self, out) -> None:
        ranges_kernel[(self.n + 255) // 256, 256](self.data, out)
