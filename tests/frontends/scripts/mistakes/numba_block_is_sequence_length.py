# expect: bad-launch
"""Squared gap between pairs of sequences, one block per pair. The block size is
the sequence length, which here is over the limit of 1024 threads."""

import sys

import numpy as np
from numba import cuda


@cuda.jit
def squared_gap(first, second, gap):
    pair = cuda.blockIdx.x
    step = cuda.threadIdx.x
    d = first[pair, step] - second[pair, step]
    gap[pair, step] = d * d


@cuda.jit
def squared_gap_fixed(first, second, gap):
    pair = cuda.blockIdx.x
    for step in range(cuda.threadIdx.x, gap.shape[1], cuda.blockDim.x):
        d = first[pair, step] - second[pair, step]
        gap[pair, step] = d * d


rng = np.random.default_rng(6)
pairs, length = 3, 1160
first = rng.random((pairs, length), dtype=np.float32)
second = rng.random((pairs, length), dtype=np.float32)
d_first = cuda.to_device(first)
d_second = cuda.to_device(second)
d_gap = cuda.device_array_like(first)

if "--fixed" in sys.argv:
    squared_gap_fixed[pairs, 256](d_first, d_second, d_gap)
else:
    threads = length  # <- here
    squared_gap[pairs, threads](d_first, d_second, d_gap)  # <- here

if not np.allclose(d_gap.copy_to_host(), (first - second) ** 2, atol=1e-6):
    sys.exit("gaps differ from NumPy")
print("ok")
