import torch
import triton
import triton.language as tl


# --- solution
def tiles(m, n, k, warps, stages):
    sizes = {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k, "GROUP": 8}
    return triton.Config(sizes, num_warps=warps, num_stages=stages)


@triton.autotune(
    configs=[
        tiles(64, 64, 32, warps=4, stages=3),
        tiles(128, 128, 32, warps=4, stages=4),
        tiles(128, 128, 64, warps=8, stages=3),
        tiles(128, 256, 64, warps=8, stages=3),
        tiles(128, 256, 64, warps=8, stages=4),
    ],
    key=["M", "N", "K"],
)
# --- stub
# --- end
@triton.jit
def matmul_kernel(
    a_ptr,
    b_ptr,
    out_ptr,
    M,
    N,
    K,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    # --- solution
    GROUP: tl.constexpr,
    # --- stub
    # --- end
):
    # --- solution
    # Go down a band of GROUP tile rows before moving right, so that neighbours share tiles in L2.
    tiles_down, tiles_across = tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    band, place = (
        tl.program_id(0) // (GROUP * tiles_across),
        tl.program_id(0) % (GROUP * tiles_across),
    )
    height = min(tiles_down - band * GROUP, GROUP)
    rows = (band * GROUP + place % height) * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = (place // height) * BLOCK_N + tl.arange(0, BLOCK_N)
    inner = tl.arange(0, BLOCK_K)

    a_tile = a_ptr + rows[:, None] * K + inner[None, :]
    b_tile = b_ptr + inner[:, None] * N + cols[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        a = tl.load(a_tile, mask=(rows[:, None] < M) & (inner[None, :] < K - start), other=0.0)
        b = tl.load(b_tile, mask=(inner[:, None] < K - start) & (cols[None, :] < N), other=0.0)
        total = tl.dot(a, b, total)
        a_tile += BLOCK_K
        b_tile += BLOCK_K * N

    inside = (rows[:, None] < M) & (cols[None, :] < N)
    tl.store(out_ptr + rows[:, None] * N + cols[None, :], total.to(tl.float16), mask=inside)
    # --- stub
    # pass  # one tile of the result
    # --- end


def matmul(a, b):
    (M, K), N = a.shape, b.shape[1]
    out = torch.empty((M, N), dtype=torch.float16, device=a.device)

    # --- solution
    def grid(config):
        return (triton.cdiv(M, config["BLOCK_M"]) * triton.cdiv(N, config["BLOCK_N"]),)

    matmul_kernel[grid](a, b, out, M, N, K)
    # --- stub
    # raise NotImplementedError  # launch a program for each tile of out
    # --- end
    return out
