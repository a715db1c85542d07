# expect: bad-argument
"""Convert temperatures from Celsius to Fahrenheit.
The input keeps NumPy's default float64 dtype, but the kernel reads it as float."""

import sys

import cupy as cp
import numpy as np

SOURCE = r"""
extern "C" __global__
void to_fahrenheit(const float* celsius, float* fahrenheit, int n)  // <- here
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        fahrenheit[i] = celsius[i] * 1.8f + 32.0f;
    }
}
"""

n = 1000
readings = np.random.default_rng(1).uniform(-20, 40, n)
out = cp.empty(n, dtype=cp.float32)

kernel = cp.RawKernel(SOURCE, "to_fahrenheit")
threads = 128
blocks = (n + threads - 1) // threads

if "--fixed" in sys.argv:
    celsius = cp.asarray(readings, dtype=cp.float32)
    kernel((blocks,), (threads,), (celsius, out, np.int32(n)))
else:
    celsius = cp.asarray(readings)  # <- here
    kernel((blocks,), (threads,), (celsius, out, np.int32(n)))  # <- here

if not np.allclose(out.get(), readings * 1.8 + 32, atol=1e-3):
    sys.exit("wrong temperatures")
print("ok")
