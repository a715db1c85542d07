import math

import numpy as np
from numba import cuda


@cuda.jit
def squash(x, out):
    i = cuda.grid(1)
    if i < x.size:
        out[i] = cuda.fp16.hfma(x[i], x[i], x[i]) / math.exp(x[i])


x = np.linspace(-1, 1, 50).astype(np.float16)
out = cuda.device_array_like(x)
squash[1, 64](cuda.to_device(x), out)
wide = x.astype(np.float64)
np.testing.assert_allclose(out.copy_to_host(), (wide**2 + wide) / np.exp(wide), atol=2e-3)
