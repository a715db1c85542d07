# expect: race
"""The extra thread is sent to the start, where another thread already writes."""

from numba import cuda

THREADS = 256  # in each block


@cuda.jit
def differences_kernel(x, out):
    i = cuda.grid(1)
    if i < x.size:
        out[i % out.size] = x[(i + 1) % x.size] - x[i]  # <- here


def differences(x, out):
    blocks = (x.size + THREADS - 1) // THREADS
    differences_kernel[blocks, THREADS](x, out)
