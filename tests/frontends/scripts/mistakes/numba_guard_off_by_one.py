# expect: out-of-bounds
"""Resets a device buffer to a constant. The guard uses > where it needs >=,
so one thread writes just past the end."""

import math
import sys

import numpy as np
from numba import cuda


@cuda.jit
def reset(buf, value, count):
    k = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    if k > count:  # <- here
        return
    buf[k] = value  # <- here


@cuda.jit
def reset_fixed(buf, value, count):
    k = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    if k >= count:
        return
    buf[k] = value


kernel = reset_fixed if "--fixed" in sys.argv else reset

n = 1003
d_buf = cuda.device_array(n, dtype=np.float32)
kernel[math.ceil(n / 128), 128](d_buf, np.float32(2.5), n)

if not np.array_equal(d_buf.copy_to_host(), np.full(n, 2.5, dtype=np.float32)):
    sys.exit("buffer was not reset")
print("ok")
