"""The padding is needless, and keeps ptxas from merging the reads of a_tile."""

import cupy as cp
import numpy as np

SGEMM_TILED_SOURCE = r"""
constexpr int TILE = 16;

extern "C" __global__ void sgemm_tiled(
    const float* a, const float* b, float* out, int M, int N, int K)
{
    __shared__ float a_tile[TILE][TILE + 1], b_tile[TILE][TILE + 1];
    int tx = threadIdx.x % TILE, ty = threadIdx.x / TILE;
    int row = blockIdx.y * TILE + ty, col = blockIdx.x * TILE + tx;

    float total = 0.0f;
    for (int start = 0; start < K; start += TILE) {
        // A slot beyond the edge holds 0, which adds nothing to any sum.
        a_tile[ty][tx] = b_tile[ty][tx] = 0.0f;
        if (row < M && start + tx < K) a_tile[ty][tx] = a[row * K + start + tx];
        if (start + ty < K && col < N) b_tile[ty][tx] = b[(start + ty) * N + col];
        __syncthreads();  // the tiles are full

        #pragma unroll
        for (int k = 0; k < TILE; ++k) total += a_tile[ty][k] * b_tile[k][tx];
        __syncthreads();  // everyone has finished with them
    }
    if (row < M && col < N) out[row * N + col] = total;
}
"""
sgemm_tiled_kernel = cp.RawKernel(SGEMM_TILED_SOURCE, "sgemm_tiled")


def sgemm_tiled(a, b, out):
    (M, K), N = a.shape, b.shape[1]
    grid = ((N + 15) // 16, (M + 15) // 16)
    sgemm_tiled_kernel(grid, (256,), (a, b, out, np.int32(M), np.int32(N), np.int32(K)))
