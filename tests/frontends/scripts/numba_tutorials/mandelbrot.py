import numpy as np
from numba import cuda, njit


def escape_time(x, y, most):
    c, z = complex(x, y), 0j
    for step in range(most):
        z = z * z + c
        if z.real**2 + z.imag**2 >= 4:
            return step
    return most


on_device, on_host = cuda.jit(device=True)(escape_time), njit(escape_time)


@cuda.jit
def draw(image, most):
    left, top = cuda.grid(2)
    across, down = cuda.gridsize(2)
    for x in range(left, image.shape[1], across):
        for y in range(top, image.shape[0], down):
            image[y, x] = on_device(x / 32 - 2, y / 32 - 1, most)


image = cuda.device_array((64, 96), np.uint8)
draw[(2, 2), (32, 8)](image, 20)
cuda.synchronize()
expected = [[on_host(x / 32 - 2, y / 32 - 1, 20) for x in range(96)] for y in range(64)]
assert image.copy_to_host().tolist() == expected
