# expect: bad-launch
"""One block spans a row, and a row can be longer than the largest block."""

from numba import cuda


@cuda.jit
def scale_rows_kernel(x, factors, out):
    col, row = cuda.grid(2)
    if row < out.shape[0] and col < out.shape[1]:
        out[row, col] = x[row, col] * factors[row]


def scale_rows(x, factors, out):
    rows, cols = out.shape
    block, grid = (cols, 1), (1, rows)
    scale_rows_kernel[grid, block](x, factors, out)
