import math

import numpy as np
from numba import cuda, float32, guvectorize, vectorize


@cuda.jit(device=True)
def to_cartesian(radius, angle):
    return radius * math.cos(angle), radius * math.sin(angle)


@vectorize(["float32(float32, float32)", "float64(float64, float64)"], target="cuda")
def height(radius, angle):
    return to_cartesian(radius, angle)[1]


@vectorize(["int64(int64, int64)"], target="cuda")
def add(a, b):
    return a + b


@guvectorize([(float32[:], float32[:])], "(n)->()", target="cuda")
def length(row, out):
    total = 0.0
    for value in row:
        total += value * value
    out[0] = math.sqrt(total)


rng = np.random.default_rng(0)
radii, angles = rng.random((2, 3000), np.float32)
out = cuda.device_array(3000, np.float32)
height(cuda.to_device(radii), angles, out=out)
np.testing.assert_allclose(out.copy_to_host(), radii * np.sin(angles), rtol=1e-5)
table = np.arange(12).reshape(3, 4)
assert (add(table, table[:1]) == table + table[:1]).all()
assert add.reduce(np.arange(100)) == 4950
rows = rng.random((70, 9), np.float32)
np.testing.assert_allclose(length(rows), np.linalg.norm(rows, axis=1), rtol=1e-5)
