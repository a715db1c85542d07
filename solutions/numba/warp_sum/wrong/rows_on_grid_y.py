# expect: bad-launch
"""One block for each row, along y, where a grid has at most 65,535 blocks."""

from numba import cuda, float32


@cuda.jit
def warp_sum_kernel(x, out):
    row, lane = cuda.blockIdx.y, cuda.threadIdx.x
    rows, cols = x.shape
    if row < rows:  # the same for all 32 lanes, so it never splits a warp
        total = float32(0)
        for col in range(lane, cols, 32):
            total += x[row, col]
        for distance in (16, 8, 4, 2, 1):
            total += cuda.shfl_down_sync(0xFFFFFFFF, total, distance)
        if lane == 0:
            out[row] = total


def warp_sum(x, out):
    warp_sum_kernel[(1, out.size), 32](x, out)
