# expect: race
"""Returns a pinned array while its asynchronous copy may still be running."""

import numpy as np
from numba import cuda


@cuda.jit("void(float32[::1], float32[::1])")
def add_into(a, b):
    for i in range(cuda.grid(1), a.size, cuda.gridsize(1)):
        a[i] += b[i]


def vector_add(a, b):
    stream = cuda.stream()
    d_a = cuda.to_device(a, stream=stream)
    d_b = cuda.to_device(b, stream=stream)
    add_into[(a.size + 1023) // 1024, 256, stream](d_a, d_b)
    result = cuda.pinned_array(a.size, np.float32)
    d_a.copy_to_host(result, stream=stream)  # <- here
    return result


if __name__ == "__main__":
    print(vector_add(np.ones(5, np.float32), np.ones(5, np.float32)))
