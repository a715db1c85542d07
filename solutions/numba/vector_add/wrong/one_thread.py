# expect: over-budget
# says: busiest thread
# numbers: right
"""One thread runs the whole loop."""

from numba import cuda


@cuda.jit
def add_kernel(a, b, out):
    for i in range(out.size):
        out[i] = a[i] + b[i]


def vector_add(a, b):
    a_device = cuda.to_device(a)
    b_device = cuda.to_device(b)
    out_device = cuda.device_array_like(a)
    add_kernel[1, 1](a_device, b_device, out_device)
    return out_device.copy_to_host()
