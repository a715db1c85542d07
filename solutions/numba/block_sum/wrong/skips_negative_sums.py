# expect: wrong-result
"""Skips the atomic unless the sum of the block is positive, where it meant nonzero."""

import numpy as np
from numba import cuda, float32

SUM_THREADS = 256  # a power of two, so that halving ends at 1


@cuda.jit
def block_sum_kernel(x, out):
    tile = cuda.shared.array(SUM_THREADS, float32)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    tile[t] = x[i] if i < x.size else float32(0)  # a spare thread adds nothing
    cuda.syncthreads()

    half = SUM_THREADS // 2
    while half > 0:
        if t < half:
            tile[t] += tile[t + half]
        cuda.syncthreads()  # the next round reads what this one wrote
        half //= 2

    if t == 0 and tile[0] > 0:
        cuda.atomic.add(out, 0, tile[0])


def block_sum(x, out):
    out.copy_to_device(np.zeros(1, np.float32))
    block_sum_kernel[(x.size + SUM_THREADS - 1) // SUM_THREADS, SUM_THREADS](x, out)
