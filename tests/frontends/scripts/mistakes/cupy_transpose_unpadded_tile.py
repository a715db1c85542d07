# expect: bank-conflict
"""Transpose an image through a shared-memory tile.
The tile is exactly 32 floats wide, so a warp reading one of its columns hits a single bank."""

import sys

import cupy as cp
import numpy as np

FAULTY = r"""
extern "C" __global__ void flip(const float* src, float* dst, int rows, int cols)
{
    __shared__ float patch[32][32];  // <- here
    int left = blockIdx.x * 32, top = blockIdx.y * 32;
    int lane = threadIdx.x;

    for (int j = threadIdx.y; j < 32; j += blockDim.y) {
        if (top + j < rows && left + lane < cols)
            patch[j][lane] = src[(top + j) * cols + left + lane];
    }
    __syncthreads();
    for (int j = threadIdx.y; j < 32; j += blockDim.y) {
        if (left + j < cols && top + lane < rows)
            dst[(left + j) * rows + top + lane] = patch[lane][j];  // <- here
    }
}
"""

FIXED = r"""
extern "C" __global__ void flip(const float* src, float* dst, int rows, int cols)
{
    __shared__ float patch[32][33];
    int left = blockIdx.x * 32, top = blockIdx.y * 32;
    int lane = threadIdx.x;

    for (int j = threadIdx.y; j < 32; j += blockDim.y) {
        if (top + j < rows && left + lane < cols)
            patch[j][lane] = src[(top + j) * cols + left + lane];
    }
    __syncthreads();
    for (int j = threadIdx.y; j < 32; j += blockDim.y) {
        if (left + j < cols && top + lane < rows)
            dst[(left + j) * rows + top + lane] = patch[lane][j];
    }
}
"""

rows, cols = 120, 200
src = cp.arange(rows * cols, dtype=cp.float32).reshape(rows, cols)
dst = cp.empty((cols, rows), dtype=cp.float32)

flip = cp.RawKernel(FIXED if "--fixed" in sys.argv else FAULTY, "flip")
grid = ((cols + 31) // 32, (rows + 31) // 32)
flip(grid, (32, 8), (src, dst, np.int32(rows), np.int32(cols)))

if not np.array_equal(dst.get(), src.get().T):
    sys.exit("wrong transpose")
print("ok")
