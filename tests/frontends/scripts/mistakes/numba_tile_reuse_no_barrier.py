# expect: race
"""Tiled matrix product. There is no barrier after the inner product, so a fast
thread refills the tiles while others are still reading them."""

import sys

import numpy as np
from numba import cuda, float32

TILE = 16


@cuda.jit
def product(left, right, out):
    ltile = cuda.shared.array((TILE, TILE), float32)
    rtile = cuda.shared.array((TILE, TILE), float32)
    col, row = cuda.grid(2)
    c = cuda.threadIdx.x
    r = cuda.threadIdx.y
    depth = left.shape[1]
    acc = float32(0)
    for base in range(0, depth, TILE):
        lval = float32(0)
        rval = float32(0)
        if row < out.shape[0] and base + c < depth:
            lval = left[row, base + c]
        if col < out.shape[1] and base + r < depth:
            rval = right[base + r, col]
        ltile[r, c] = lval  # <- here
        rtile[r, c] = rval  # <- here
        cuda.syncthreads()
        for k in range(TILE):
            acc += ltile[r, k] * rtile[k, c]  # <- here
    if row < out.shape[0] and col < out.shape[1]:
        out[row, col] = acc


@cuda.jit
def product_fixed(left, right, out):
    ltile = cuda.shared.array((TILE, TILE), float32)
    rtile = cuda.shared.array((TILE, TILE), float32)
    col, row = cuda.grid(2)
    c = cuda.threadIdx.x
    r = cuda.threadIdx.y
    depth = left.shape[1]
    acc = float32(0)
    for base in range(0, depth, TILE):
        lval = float32(0)
        rval = float32(0)
        if row < out.shape[0] and base + c < depth:
            lval = left[row, base + c]
        if col < out.shape[1] and base + r < depth:
            rval = right[base + r, col]
        ltile[r, c] = lval
        rtile[r, c] = rval
        cuda.syncthreads()
        for k in range(TILE):
            acc += ltile[r, k] * rtile[k, c]
        cuda.syncthreads()
    if row < out.shape[0] and col < out.shape[1]:
        out[row, col] = acc


def main():
    rng = np.random.default_rng(3)
    left = rng.standard_normal((27, 40), dtype=np.float32)
    right = rng.standard_normal((40, 24), dtype=np.float32)
    d_out = cuda.device_array((27, 24), dtype=np.float32)

    grid = (-(-d_out.shape[1] // TILE), -(-d_out.shape[0] // TILE))
    kernel = product_fixed if "--fixed" in sys.argv else product
    kernel[grid, (TILE, TILE)](cuda.to_device(left), cuda.to_device(right), d_out)

    if not np.allclose(d_out.copy_to_host(), left @ right, atol=1e-4):
        sys.exit("product differs from NumPy")
    print("ok")


if __name__ == "__main__":
    main()
