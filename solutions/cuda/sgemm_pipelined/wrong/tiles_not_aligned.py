# expect: misaligned
"""The tiles have no __align__(16), and another shared variable lies before them."""

import cupy as cp
import numpy as np

SGEMM_PIPELINED_SOURCE = r"""
constexpr int TALL = 128, WIDE = 128;  // a block's patch
constexpr int ROWS = 8, COLS = 8;      // a thread's share of it, in groups of 4 x 4
constexpr int STEP = 8;                // values of k in a round
constexpr int DOWN = TALL / ROWS, ACROSS = WIDE / COLS, THREADS = DOWN * ACROSS;
constexpr int A_TURNS = TALL * STEP / 4 / THREADS, B_TURNS = WIDE * STEP / 4 / THREADS;

// a's tile is transposed. Its 4 spare words keep the stores apart, and the rows aligned.
struct Tiles { float a[STEP][TALL + 4], b[STEP][WIDE]; };
struct Share { float4 a[A_TURNS], b[B_TURNS]; };           // what one thread loads for a round
struct __align__(16) Factors { float a[ROWS], b[COLS]; };  // what it multiplies for one k

// Where a loader's float4 starts, in the tiles as they lie in global memory.
__device__ int a_row(int turn) { return turn * (TALL / A_TURNS) + threadIdx.x / (STEP / 4); }
__device__ int a_k() { return threadIdx.x % (STEP / 4) * 4; }
__device__ int b_k(int turn) { return turn * (STEP / B_TURNS) + threadIdx.x / (WIDE / 4); }
__device__ int b_col() { return threadIdx.x % (WIDE / 4) * 4; }

// Four neighbours in a row of x. WHOLE promises that they exist, and are aligned.
template <bool WHOLE>
__device__ float4 load4(const float* x, int row, int col, int rows, int cols)
{
    const float* p = &x[row * cols + col];
    if (WHOLE) return *(const float4*)p;
    float4 four = {0.0f, 0.0f, 0.0f, 0.0f};
    if (row < rows && col < cols) four.x = p[0];
    if (row < rows && col + 1 < cols) four.y = p[1];
    if (row < rows && col + 2 < cols) four.z = p[2];
    if (row < rows && col + 3 < cols) four.w = p[3];
    return four;
}

template <bool WHOLE>
__device__ Share load_share(
    const float* a, const float* b, int M, int N, int K, int top, int left, int start)
{
    Share share;
    #pragma unroll
    for (int turn = 0; turn < A_TURNS; ++turn)
        share.a[turn] = load4<WHOLE>(a, top + a_row(turn), start + a_k(), M, K);
    #pragma unroll
    for (int turn = 0; turn < B_TURNS; ++turn)
        share.b[turn] = load4<WHOLE>(b, start + b_k(turn), left + b_col(), K, N);
    return share;
}

__device__ void stash(Tiles& tiles, const Share& share)
{
    #pragma unroll
    for (int turn = 0; turn < A_TURNS; ++turn) {
        int row = a_row(turn), k = a_k();
        tiles.a[k][row] = share.a[turn].x;
        tiles.a[k + 1][row] = share.a[turn].y;
        tiles.a[k + 2][row] = share.a[turn].z;
        tiles.a[k + 3][row] = share.a[turn].w;
    }
    #pragma unroll
    for (int turn = 0; turn < B_TURNS; ++turn)
        *(float4*)&tiles.b[b_k(turn)][b_col()] = share.b[turn];
}

// A worker's groups of four lie apart, so that neighbouring lanes read neighbouring float4s.
__device__ Factors read_factors(const Tiles& tiles, int k, int my_row, int my_col)
{
    Factors factors;
    #pragma unroll
    for (int i = 0; i < ROWS; i += 4)
        *(float4*)&factors.a[i] = *(const float4*)&tiles.a[k][my_row + i * DOWN];
    #pragma unroll
    for (int j = 0; j < COLS; j += 4)
        *(float4*)&factors.b[j] = *(const float4*)&tiles.b[k][my_col + j * ACROSS];
    return factors;
}

__device__ void add_outer_product(float (&total)[ROWS][COLS], const Factors& factors)
{
    #pragma unroll
    for (int i = 0; i < ROWS; ++i)
        #pragma unroll
        for (int j = 0; j < COLS; ++j) total[i][j] += factors.a[i] * factors.b[j];
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) sgemm_pipelined(
    const float* a, const float* b, float* out, int M, int N, int K)
{
    __shared__ int depth;
    __shared__ Tiles tiles[2];
    if (threadIdx.x == 0) depth = K;
    __syncthreads();
    K = depth;
    int top = blockIdx.y * TALL, left = blockIdx.x * WIDE;
    int my_row = threadIdx.x / ACROSS * 4, my_col = threadIdx.x % ACROSS * 4;
    float total[ROWS][COLS] = {};

    // One test for the whole block stands in for every guard. A round beyond K loads only zeros.
    bool inside = top + TALL <= M && left + WIDE <= N && K % 4 == 0 && N % 4 == 0;
    Share share;
    auto fetch = [&](int start) {
        if (inside && start + STEP <= K) share = load_share<true>(a, b, M, N, K, top, left, start);
        else share = load_share<false>(a, b, M, N, K, top, left, start);
    };

    fetch(0);
    for (int start = 0, now = 0; start < K; start += STEP, now = 1 - now) {
        stash(tiles[now], share);
        fetch(start + STEP);
        __syncthreads();
        #pragma unroll
        for (int k = 0; k < STEP; ++k)
            add_outer_product(total, read_factors(tiles[now], k, my_row, my_col));
    }

    #pragma unroll
    for (int i = 0; i < ROWS; ++i)
        #pragma unroll
        for (int j = 0; j < COLS; ++j) {
            int row = top + my_row + i / 4 * 4 * DOWN + i % 4;
            int col = left + my_col + j / 4 * 4 * ACROSS + j % 4;
            if (row < M && col < N) out[row * N + col] = total[i][j];
        }
}
"""
sgemm_pipelined_kernel = cp.RawKernel(SGEMM_PIPELINED_SOURCE, "sgemm_pipelined")


def sgemm_pipelined(a, b, out):
    (M, K), N = a.shape, b.shape[1]
    grid = ((N + 127) // 128, (M + 127) // 128)
    sgemm_pipelined_kernel(grid, (256,), (a, b, out, np.int32(M), np.int32(N), np.int32(K)))
