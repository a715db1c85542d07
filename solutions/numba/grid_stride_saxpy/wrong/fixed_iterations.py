# expect: wrong-result
# says: y[64]
"""Assumes that no thread has more than 64 elements."""

from numba import cuda


@cuda.jit
def grid_stride_saxpy(a, x, y):
    for k in range(64):
        i = cuda.grid(1) + k * cuda.gridsize(1)
        if i < y.size:
            y[i] = a * x[i] + y[i]
