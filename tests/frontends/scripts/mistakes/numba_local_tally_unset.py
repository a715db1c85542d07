# expect: uninitialized-read
"""Adds into a local array in the belief that it starts at zero."""

import sys

import numpy as np
from numba import cuda, float32

FIXED = "--fixed" in sys.argv


@cuda.jit
def channel_sums(x, out):
    i = cuda.grid(1)
    sums = cuda.local.array(3, float32)  # <- here
    if FIXED:
        for c in range(3):
            sums[c] = 0
    for k in range(x.shape[0]):
        for c in range(3):
            sums[c] += x[k, c, i]  # <- here
    for c in range(3):
        out[c, i] = sums[c]  # <- here


x = np.random.default_rng(0).random((5, 3, 64), dtype=np.float32)
out = cuda.device_array((3, 64), np.float32)
channel_sums[1, 64](cuda.to_device(x), out)
if not np.allclose(out.copy_to_host(), x.sum(0)):
    sys.exit("wrong sums")
print("ok")
