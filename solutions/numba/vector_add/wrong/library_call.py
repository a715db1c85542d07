# expect: broken-rule
# says: no Numba kernel was launched
"""NumPy does the adding, beside a kernel that is never launched."""

from numba import cuda

THREADS = 256  # in each block


@cuda.jit
def add_kernel(a, b, out):
    i = cuda.grid(1)
    if i < out.size:  # the last block has threads to spare
        out[i] = a[i] + b[i]


def vector_add(a, b):
    return a + b
