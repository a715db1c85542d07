"""Numba launches with known memory traffic; nsight.csv holds what an H200 counted."""

import numpy as np
from numba import cuda, float32


@cuda.jit
def n_row_sums(x, out):
    row = cuda.grid(1)
    if row < x.shape[0]:
        total = float32(0)
        for col in range(x.shape[1]):
            total += x[row, col]
        out[row] = total


@cuda.jit
def n_column_sums(x, out):
    col = cuda.grid(1)
    if col < x.shape[1]:
        total = float32(0)
        for row in range(x.shape[0]):
            total += x[row, col]
        out[col] = total


@cuda.jit
def n_block_sums(x, out):
    partial = cuda.shared.array(256, float32)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    partial[t] = x[i] if i < x.size else float32(0)
    step = 128
    while step:
        cuda.syncthreads()
        if t < step:
            partial[t] += partial[t + step]
        step //= 2
    if t == 0:
        out[cuda.blockIdx.x] = partial[0]


data = np.random.default_rng(0).random((200, 96), dtype=np.float32)
out = cuda.device_array(200, np.float32)
n_row_sums[2, 128](cuda.to_device(data), out)
n_column_sums[1, 128](cuda.to_device(data), out)
n_block_sums[75, 256](cuda.to_device(data.ravel()), out)
cuda.synchronize()
