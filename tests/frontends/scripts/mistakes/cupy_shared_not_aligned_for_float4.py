# expect: misaligned
"""A float array in shared memory is read as float4, and nothing asks for 16-byte alignment."""

import sys

import cupy as cp
import numpy as np

SOURCE = r"""
extern "C" __global__ void weighted_fours(const float* x, const float* weights, float* out, int pick)
{
    __shared__ float w[3];
#ifdef FIXED
    __shared__ __align__(16) float tile[128];
#else
    __shared__ float tile[128];  // <- here
#endif
    int t = threadIdx.x;
    if (t < 3) w[t] = weights[t];
    for (int j = 0; j < 4; j++) tile[t + 32 * j] = x[t + 32 * j];
    __syncthreads();
    float4 v = reinterpret_cast<float4*>(tile)[t];  // <- here
    out[t] = (v.x + v.y + v.z + v.w) * w[pick];
}
"""

kernel = cp.RawKernel(
    SOURCE, "weighted_fours", options=("-std=c++17",) + ("-DFIXED",) * ("--fixed" in sys.argv)
)
x, out = np.arange(128, dtype=np.float32), cp.empty(32, cp.float32)
kernel((1,), (32,), (cp.asarray(x), cp.asarray([1, 2, 3], cp.float32), out, np.int32(1)))
if not np.array_equal(out.get(), 2 * x.reshape(32, 4).sum(1)):
    sys.exit("wrong sums")
print("ok")
