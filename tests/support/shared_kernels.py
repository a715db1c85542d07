"""Defines kernels `k(x, out)` whose shared-memory accesses ptxas merges, or cannot merge.

shared_kernels.csv holds what Nsight Compute counted for their sm_80 PTX on an H100. To record it
again on a GPU, run `python -m support.shared_kernels` in tests/ under ncu, with `METRICS`.
"""

import numpy as np

METRICS = {
    "shared_load_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
    "shared_store_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum",
}


def kernel(body, threads=256):
    """Return a kernel's source and its thread count. `n` is 32, which the compiler cannot know."""
    head = "__global__ void k(const float* x, float* out) {\nint t = threadIdx.x, n = x[8191];\n"
    return f"{head}{body}\n}}", threads


def sgemm(rows, cols, a="a[64][16]", a_at="a[i][kk]", row="ty * R + r", col="tx * C + c", loop=""):
    """Return a matmul of one 64 × 64 output tile, with `rows` × `cols` results for each thread."""
    body = f"""
    constexpr int R = {rows}, C = {cols}, THREADS = 4096 / (R * C);
    __shared__ float {a}, b[16][64];
    int tx = t % (64 / C), ty = t / (64 / C);
    float acc[R][C] = {{}};
    for (int start = 0; start < n; start += 16) {{
        for (int s = t; s < 1024; s += THREADS) {{
            int i = s / 16, kk = s % 16;
            {a_at} = x[i * n + start + kk];
            b[s / 64][s % 64] = x[4096 + start * 64 + s];
        }}
        __syncthreads();
        {loop}
        for (int kk = 0; kk < 16; ++kk)
            for (int r = 0; r < R; ++r)
                for (int c = 0; c < C; ++c) {{
                    int i = {row};
                    acc[r][c] += {a_at} * b[kk][{col}];
                }}
        __syncthreads();
    }}
    for (int r = 0; r < R; ++r)
        for (int c = 0; c < C; ++c) out[({row}) * 64 + {col}] = acc[r][c];"""
    return kernel(body, 4096 // (rows * cols))


def tiled(padding=0, count="16"):
    return kernel(f"""
    __shared__ float a[16][16 + {padding}], b[16][16 + {padding}];
    int tx = t % 16, ty = t / 16;
    a[ty][tx] = x[t], b[ty][tx] = x[256 + t];
    __syncthreads();
    float sum = 0;
    for (int kk = 0; kk < {count}; ++kk) sum += a[ty][kk] * b[kk][tx];
    out[t] = sum;""")


def transpose(padding, each="ty + 8 * j"):
    return kernel(f"""
    __shared__ float tile[32][32 + {padding}];
    int tx = t % 32, ty = t / 32;
    for (int j = 0; j < 4; ++j) tile[{each}][tx] = x[({each}) * 32 + tx];
    __syncthreads();
    for (int j = 0; j < 4; ++j) out[({each}) * 32 + tx] = tile[tx][{each}];""")


def filled(rest, declaration="float s[2048]"):
    return kernel(f"""
    __shared__ {declaration};
    for (int j = 0; j < 8; ++j) s[t + 256 * j] = x[t + 256 * j];
    __syncthreads();
    float sum = 0;
    {rest}
    out[t] = sum;""")


def reduction(step):
    return filled(f"{step} __syncthreads(); }} sum = s[0];")


KERNELS = {
    "sgemm 4 x 4": sgemm(4, 4),
    "sgemm 4 x 4, transposed a": sgemm(4, 4, "a[16][64]", "a[kk][i]"),
    "sgemm 4 x 4, padded a": sgemm(4, 4, "a[64][17]"),
    "sgemm 4 x 4, interleaved": sgemm(4, 4, row="ty + 16 * r", col="tx + 16 * c"),
    "sgemm 4 x 4, rolled": sgemm(4, 4, loop="#pragma unroll 1"),
    "sgemm 8 x 8": sgemm(8, 8, "a[16][68]", "a[kk][i]", loop="#pragma unroll"),
    "sgemm 8 x 1": sgemm(8, 1),
    "sgemm 2 x 2": sgemm(2, 2),
    "tiled": tiled(),
    "tiled, padded by 1": tiled(1),
    "tiled, padded by 2": tiled(2),
    "tiled, run-time count": tiled(count="n / 2 - 1"),
    "transpose": transpose(0),
    "transpose, padded": transpose(1),
    "transpose, 4 rows side by side": transpose(0, "4 * ty + j"),
    "reduction, sequential": reduction(
        "for (int d = 128; d; d /= 2) { if (t < d) s[t] += s[t + d];"
    ),
    "reduction, interleaved": reduction(
        "for (int d = 1; d < 512; d *= 2) { if (2 * d * t < 512) s[2*d*t] += s[2*d*t + d];"
    ),
    "reduction, by one thread": filled("if (t == 0) for (int j = 0; j < 256; ++j) sum += s[j];"),
    "fours": filled("for (int j = 0; j < 4; ++j) sum += s[4 * t + j];"),
    "fours, one further": filled("for (int j = 1; j < 5; ++j) sum += s[4 * t + j];"),
    "fours, run-time offset": filled("for (int j = 0; j < 4; ++j) sum += s[4 * t + j + n];"),
    "fours, volatile": filled(
        "for (int j = 0; j < 4; ++j) sum += s[4 * t + j];", "volatile float s[2048]"
    ),
    "fours, after 12 bytes": filled(
        "if (t < 3) w[t] = x[t]; __syncthreads(); sum = w[t % 3];"
        "for (int j = 0; j < 4; ++j) sum += s[4 * t + j];",
        "float w[3], s[2048]",
    ),
    "three of four": filled("for (int j = 0; j < 3; ++j) sum += s[4 * t + j];"),
    "threes": filled("for (int j = 0; j < 3; ++j) sum += s[3 * t + j];"),
    "eights": filled("for (int j = 0; j < 8; ++j) sum += s[8 * t + j];"),
    "stencil": filled("for (int j = 0; j < 5; ++j) sum += s[t + j];"),
    "pairs of doubles": filled("sum = s[2 * t] * s[2 * t + 1];", "double s[2048]"),
    "fours of shorts": filled("for (int j = 0; j < 4; ++j) sum += s[4 * t + j];", "short s[2048]"),
    "run-time loop": filled("for (int j = 0; j < n + 7; ++j) sum += s[t % 32 * 64 + j];"),
    "loop unrolled by 2": filled(
        "\n#pragma unroll 2\nfor (int j = 0; j < n; ++j) sum += s[t % 32 * 64 + j];"
    ),
    "long loop": filled("for (int j = 0; j < 2047; ++j) sum = sum * 0.5f + s[j];"),
    "stores of four": filled(
        "for (int j = 0; j < 4; ++j) s[4 * t + j] = x[t + j]; __syncthreads(); sum = s[t];"
    ),
    "guarded fours": filled("for (int j = 0; j < 4; ++j) if (4*t + j < 30*n) sum += s[4 * t + j];"),
}


def arrays():
    return np.full(8192, 32, np.float32), np.zeros(4096, np.float32)


if __name__ == "__main__":
    from support.kernels import from_cuda, run_on_gpu

    for source, threads in KERNELS.values():
        run_on_gpu(from_cuda(source), 1, threads, *arrays())
