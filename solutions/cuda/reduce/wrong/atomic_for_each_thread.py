# expect: over-budget
# says: atomics on global memory
# numbers: right
"""Every thread adds its own sum to `out`."""

import cupy as cp
import numpy as np

REDUCE_SOURCE = r"""
extern "C" __global__ void reduce(const float* __restrict__ x, float* out, int n)
{
    float sum = 0.0f;
    #pragma unroll 8
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        sum += x[i];

    atomicAdd(out, sum);  // <- here
}
"""
reduce_kernel = cp.RawKernel(REDUCE_SOURCE, "reduce")


def reduce_sum(x, out):
    threads, items = 256, 8
    blocks = min((x.size + threads * items - 1) // (threads * items), 4096)
    out.fill(0)
    reduce_kernel((blocks,), (threads,), (x, out, np.int32(x.size)))
