# The "last block finishes the sum" pattern of the CUDA programming guide: whoever draws the last ticket
# puts the counter back to 0 with a plain store. Every other atomic on it has already happened.
import cupy as cp

SOURCE = r"""
__device__ unsigned tickets = 0;
extern "C" __global__ void total(volatile float* parts, float* out) {
    if (threadIdx.x) return;
    parts[blockIdx.x] = blockIdx.x;
    __threadfence();
    if (atomicInc(&tickets, gridDim.x) == gridDim.x - 1) {
        float sum = 0;
        for (int b = 0; b < gridDim.x; b++) sum += parts[b];
        *out = sum;
        tickets = 0;
    }
}
"""
out = cp.zeros(1, cp.float32)
cp.RawKernel(SOURCE, "total")((8,), (32,), (cp.zeros(8, cp.float32), out))
assert out[0] == 28
print("ok")
