# expect: uninitialized-read
"""Sums an array block by block. The last block fills only part of its shared
array, but the tree reduction adds every slot as if the rest were zero."""

import sys

import numpy as np
from numba import cuda, float32

THREADS = 64


@cuda.jit
def block_totals(values, totals):
    part = cuda.shared.array(THREADS, float32)  # <- here
    t = cuda.threadIdx.x
    i = cuda.grid(1)
    if i < values.size:  # <- here
        part[t] = values[i]
    cuda.syncthreads()
    half = THREADS // 2
    while half > 0:
        if t < half:
            part[t] += part[t + half]  # <- here
        cuda.syncthreads()
        half //= 2
    if t == 0:
        totals[cuda.blockIdx.x] = part[0]


@cuda.jit
def block_totals_fixed(values, totals):
    part = cuda.shared.array(THREADS, float32)
    t = cuda.threadIdx.x
    i = cuda.grid(1)
    if i < values.size:
        part[t] = values[i]
    else:
        part[t] = float32(0)
    cuda.syncthreads()
    half = THREADS // 2
    while half > 0:
        if t < half:
            part[t] += part[t + half]
        cuda.syncthreads()
        half //= 2
    if t == 0:
        totals[cuda.blockIdx.x] = part[0]


def main():
    values = np.random.default_rng(5).random(299, dtype=np.float32)
    blocks = (values.size + THREADS - 1) // THREADS
    d_totals = cuda.device_array(blocks, dtype=np.float32)

    kernel = block_totals_fixed if "--fixed" in sys.argv else block_totals
    kernel[blocks, THREADS](cuda.to_device(values), d_totals)

    if not np.isclose(d_totals.copy_to_host().sum(), values.sum(), rtol=1e-5):
        sys.exit("sum differs from NumPy")
    print("ok")


if __name__ == "__main__":
    main()
