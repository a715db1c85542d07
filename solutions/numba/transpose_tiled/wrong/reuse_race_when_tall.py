# expect: race
"""No barrier before the tile is reused, which happens only past 16,384 rows."""

from numba import cuda, float32


@cuda.jit
def kernel(x, out):
    tile = cuda.shared.array((16, 17), float32)
    rows, cols = x.shape
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    left = cuda.blockIdx.x * 16
    for top in range(cuda.blockIdx.y * 16, rows, cuda.gridDim.y * 16):
        if top + ty < rows and left + tx < cols:
            tile[ty, tx] = x[top + ty, left + tx]
        cuda.syncthreads()
        if left + ty < cols and top + tx < rows:
            out[left + ty, top + tx] = tile[tx, ty]  # <- here


def transpose_tiled(x, out):
    rows, cols = x.shape
    kernel[((cols + 15) // 16, min((rows + 15) // 16, 1024)), (16, 16)](x, out)
