"""CUDA C++ launches with known memory traffic; nsight.csv holds what an H200 counted."""

import cupy as cp
import numpy as np

SOURCE = r"""
extern "C" __global__ void c_strided(const float* x, float* y, int n, int stride) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i * stride];
}
extern "C" __global__ void c_transpose_naive(const float* x, float* y, int n) {
    int col = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 32 + threadIdx.y;
    if (row < n && col < n) y[col * n + row] = x[row * n + col];
}
template <int PAD> __device__ void transpose(const float* x, float* y, int n) {
    __shared__ float tile[32][32 + PAD];
    int col = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 32 + threadIdx.y;
    if (row < n && col < n) tile[threadIdx.y][threadIdx.x] = x[row * n + col];
    __syncthreads();
    col = blockIdx.y * 32 + threadIdx.x, row = blockIdx.x * 32 + threadIdx.y;
    if (row < n && col < n) y[row * n + col] = tile[threadIdx.x][threadIdx.y];
}
extern "C" __global__ void c_transpose_tile(const float* x, float* y, int n) { transpose<0>(x, y, n); }
extern "C" __global__ void c_transpose_padded(const float* x, float* y, int n) { transpose<1>(x, y, n); }
extern "C" __global__ void c_copy4(const float4* x, float4* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i];
}
extern "C" __global__ void c_matmul_tiled(const float* a, const float* b, float* c, int n) {
    __shared__ float sa[16][16], sb[16][16];
    int tx = threadIdx.x, ty = threadIdx.y;
    int col = blockIdx.x * 16 + tx, row = blockIdx.y * 16 + ty;
    float sum = 0;
    for (int k0 = 0; k0 < n; k0 += 16) {
        sa[ty][tx] = row < n && k0 + tx < n ? a[row * n + k0 + tx] : 0;
        sb[ty][tx] = col < n && k0 + ty < n ? b[(k0 + ty) * n + col] : 0;
        __syncthreads();
        for (int k = 0; k < 16; ++k) sum += sa[ty][k] * sb[k][tx];
        __syncthreads();
    }
    if (row < n && col < n) c[row * n + col] = sum;
}
"""
kernel = cp.RawModule(code=SOURCE).get_function
i32 = np.int32
x = cp.asarray(np.random.default_rng(0).random(128_000, dtype=np.float32))
y = cp.asarray(np.zeros(128_000, np.float32))

for stride in (1, 2, 32):
    kernel("c_strided")((16,), (256,), (x, y, i32(4000), i32(stride)))
for name in ("naive", "tile", "padded"):
    kernel(f"c_transpose_{name}")((4, 4), (32, 32), (x, y, i32(100)))
kernel("c_copy4")((4,), (256,), (x, y, i32(1000)))
kernel("c_matmul_tiled")((7, 7), (16, 16), (x, x, y, i32(100)))
y.get()
