# expect: divergent-barrier
"""Differences between neighbouring samples, staged through shared memory.
The spare threads of the last block return before the barrier that the others wait at."""

import sys

import cupy as cp
import numpy as np

FAULTY = r"""
#define BLOCK 128
extern "C" __global__ void deltas(const float* x, float* d, int n)
{
    __shared__ float window[BLOCK + 1];
    int t = threadIdx.x;
    int i = blockIdx.x * BLOCK + t;
    if (i >= n) return;  // <- here

    window[t + 1] = x[i];
    if (t == 0) window[0] = i > 0 ? x[i - 1] : 0.0f;
    __syncthreads();  // <- here

    d[i] = window[t + 1] - window[t];
}
"""

FIXED = r"""
#define BLOCK 128
extern "C" __global__ void deltas(const float* x, float* d, int n)
{
    __shared__ float window[BLOCK + 1];
    int t = threadIdx.x;
    int i = blockIdx.x * BLOCK + t;

    window[t + 1] = i < n ? x[i] : 0.0f;
    if (t == 0) window[0] = i > 0 ? x[i - 1] : 0.0f;
    __syncthreads();

    if (i < n) d[i] = window[t + 1] - window[t];
}
"""

n = 1100
samples = np.random.default_rng(3).random(n, dtype=np.float32)
x = cp.asarray(samples)
d = cp.empty_like(x)

deltas = cp.RawKernel(FIXED if "--fixed" in sys.argv else FAULTY, "deltas")
deltas(((n + 127) // 128,), (128,), (x, d, np.int32(n)))

if not np.allclose(d.get(), np.diff(samples, prepend=0), atol=1e-6):
    sys.exit("wrong differences")
print("ok")
