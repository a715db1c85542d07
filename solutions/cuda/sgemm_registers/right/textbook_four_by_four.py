"""The textbook kernel: 4 × 4 neighboring results, whose reads ptxas merges into LDS.128."""

import cupy as cp
import numpy as np

SGEMM_REGISTERS_SOURCE = r"""
constexpr int PATCH = 64;            // a block's results are PATCH x PATCH
constexpr int MINE = 4;              // a thread's are MINE x MINE
constexpr int SIDE = PATCH / MINE;   // so the workers form a square of SIDE x SIDE
constexpr int THREADS = SIDE * SIDE;
constexpr int STEP = 16;             // values of k in a round

__device__ float element_or_zero(const float* x, int row, int col, int rows, int cols)
{
    return row < rows && col < cols ? x[row * cols + col] : 0.0f;
}

extern "C" __global__ void sgemm_registers(
    const float* a, const float* b, float* out, int M, int N, int K)
{
    __shared__ float a_tile[PATCH][STEP], b_tile[STEP][PATCH];
    int top = blockIdx.y * PATCH, left = blockIdx.x * PATCH;
    int tx = threadIdx.x % SIDE, ty = threadIdx.x / SIDE;

    float total[MINE][MINE] = {};
    for (int start = 0; start < K; start += STEP) {
        // As a loader: neighbouring threads take neighbouring slots of each tile.
        #pragma unroll
        for (int turn = 0; turn < PATCH * STEP / THREADS; ++turn) {
            int slot = turn * THREADS + threadIdx.x;
            int a_row = slot / STEP, a_k = slot % STEP;
            int b_k = slot / PATCH, b_col = slot % PATCH;
            a_tile[a_row][a_k] = element_or_zero(a, top + a_row, start + a_k, M, K);
            b_tile[b_k][b_col] = element_or_zero(b, start + b_k, left + b_col, K, N);
        }
        __syncthreads();

        // As a worker: our rows are adjacent, and so are our columns.
        #pragma unroll
        for (int k = 0; k < STEP; ++k) {
            float from_a[MINE], from_b[MINE];
            #pragma unroll
            for (int i = 0; i < MINE; ++i) {
                from_a[i] = a_tile[ty * MINE + i][k];
                from_b[i] = b_tile[k][tx * MINE + i];
            }
            #pragma unroll
            for (int i = 0; i < MINE; ++i)
                #pragma unroll
                for (int j = 0; j < MINE; ++j) total[i][j] += from_a[i] * from_b[j];
        }
        __syncthreads();
    }

    #pragma unroll
    for (int i = 0; i < MINE; ++i)
        #pragma unroll
        for (int j = 0; j < MINE; ++j) {
            int row = top + ty * MINE + i, col = left + tx * MINE + j;
            if (row < M && col < N) out[row * N + col] = total[i][j];
        }
}
"""
sgemm_registers_kernel = cp.RawKernel(SGEMM_REGISTERS_SOURCE, "sgemm_registers")


def sgemm_registers(a, b, out):
    (M, K), N = a.shape, b.shape[1]
    grid = ((N + 63) // 64, (M + 63) // 64)
    sgemm_registers_kernel(grid, (256,), (a, b, out, np.int32(M), np.int32(N), np.int32(K)))
