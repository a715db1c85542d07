# expect: wrong-result
"""The second pass is a single block with no loop, so it drops partial sums beyond 1,024."""

from numba import cuda, float32

THREADS = 1024


@cuda.jit
def fold(x, partial):
    tile = cuda.shared.array(THREADS, float32)
    t = cuda.threadIdx.x
    tile[t] = 0
    if cuda.grid(1) < x.size:
        tile[t] = x[cuda.grid(1)]
    gap = 1
    while gap < THREADS:
        cuda.syncthreads()
        if t % (2 * gap) == 0:
            tile[t] += tile[t + gap]
        gap *= 2
    if t == 0:
        partial[cuda.blockIdx.x] = tile[0]


def block_sum(x, out):
    if x.size > THREADS:
        partial = cuda.device_array(-(-x.size // THREADS), x.dtype)
        fold[partial.size, THREADS](x, partial)
        x = partial
    fold[1, THREADS](x, out)
