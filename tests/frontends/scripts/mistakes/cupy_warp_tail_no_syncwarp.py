# expect: race
"""Sum of squares with a shared-memory tree, one partial sum per block.
The last warp finishes through a volatile pointer with no __syncwarp between the steps."""

import sys

import cupy as cp
import numpy as np

FAULTY = r"""
extern "C" __global__ void energy(const float* x, float* partial, int n)
{
    __shared__ float acc[128];
    int t = threadIdx.x;
    int i = blockIdx.x * 128 + t;
    acc[t] = i < n ? x[i] * x[i] : 0.0f;
    __syncthreads();
    if (t < 64) acc[t] += acc[t + 64];
    __syncthreads();

    if (t < 32) {
        volatile float* live = acc;
        for (int gap = 32; gap >= 1; gap /= 2) {
            float other = live[t + gap];  // <- here
            live[t] = live[t] + other;  // <- here
        }
    }
    if (t == 0) partial[blockIdx.x] = acc[0];
}
"""

FIXED = r"""
extern "C" __global__ void energy(const float* x, float* partial, int n)
{
    __shared__ float acc[128];
    int t = threadIdx.x;
    int i = blockIdx.x * 128 + t;
    acc[t] = i < n ? x[i] * x[i] : 0.0f;
    __syncthreads();
    if (t < 64) acc[t] += acc[t + 64];
    __syncthreads();

    if (t < 32) {
        for (int gap = 32; gap >= 1; gap /= 2) {
            float other = acc[t + gap];
            __syncwarp();
            acc[t] = acc[t] + other;
            __syncwarp();
        }
    }
    if (t == 0) partial[blockIdx.x] = acc[0];
}
"""

n = 3001
signal = np.random.default_rng(6).standard_normal(n, dtype=np.float32)
blocks = (n + 127) // 128
partial = cp.zeros(blocks, dtype=cp.float32)

module = cp.RawModule(code=FIXED if "--fixed" in sys.argv else FAULTY)
module.get_function("energy")((blocks,), (128,), (cp.asarray(signal), partial, np.int32(n)))

if not np.isclose(partial.get().sum(), (signal**2).sum(), rtol=1e-4):
    sys.exit("wrong energy")
print("ok")
