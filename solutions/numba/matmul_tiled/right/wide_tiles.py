"""Tiles of 32, a device function for the edges, and the second barrier at the top of the loop."""

import math

from numba import cuda, float32

SIDE = 32


@cuda.jit(device=True)
def element(matrix, row, col):
    if row < matrix.shape[0] and col < matrix.shape[1]:
        return matrix[row, col]
    return 0.0


@cuda.jit
def product(a, b, out):
    tiles = cuda.shared.array((2, SIDE, SIDE), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    row, col = cuda.blockIdx.x * SIDE + y, cuda.blockIdx.y * SIDE + x
    total = 0.0
    for step in range(math.ceil(a.shape[1] / SIDE)):
        cuda.syncthreads()
        tiles[0, y, x] = element(a, row, step * SIDE + x)
        tiles[1, y, x] = element(b, step * SIDE + y, col)
        cuda.syncthreads()
        for k in range(min(SIDE, a.shape[1] - step * SIDE)):
            total += tiles[0, y, k] * tiles[1, k, x]
    if row < out.shape[0] and col < out.shape[1]:
        out[row, col] = total


def matmul_tiled(a, b, out):
    product[tuple(math.ceil(size / SIDE) for size in out.shape), (SIDE, SIDE)](a, b, out)
