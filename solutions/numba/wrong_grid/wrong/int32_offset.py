# expect: integer-overflow
"""Flattens the matrices, and keeps the offset in 32 bits, which wraps past 2**31 elements."""

from numba import cuda, int32


@cuda.jit
def scale_rows_kernel(x, factors, out, rows, cols):
    col, row = cuda.grid(2)
    if row < rows and col < cols:
        i = int32(row * cols + col)
        out[i] = x[i] * factors[row]


def scale_rows(x, factors, out):
    block = (32, 8)
    rows, cols = out.shape
    grid = ((cols + block[0] - 1) // block[0], (rows + block[1] - 1) // block[1])
    scale_rows_kernel[grid, block](x.reshape(-1), factors, out.reshape(-1), rows, cols)
