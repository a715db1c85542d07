# expect: out-of-bounds
"""Tiled matrix product. The store is masked but the loads are not, so edge
tiles read past both inputs when M and N are not multiples of the tile size."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def matmul(a_ptr, b_ptr, c_ptr, M, N, K: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), dtype=tl.float32)
    for start in range(0, K, TILE):
        inner = start + tl.arange(0, TILE)
        a = tl.load(a_ptr + rows[:, None] * K + inner[None, :])  # <- here
        b = tl.load(b_ptr + inner[:, None] * N + cols[None, :])  # <- here
        total += tl.dot(a, b, input_precision="ieee")
    inside = (rows[:, None] < M) & (cols[None, :] < N)
    tl.store(c_ptr + rows[:, None] * N + cols[None, :], total, mask=inside)


@triton.jit
def matmul_fixed(a_ptr, b_ptr, c_ptr, M, N, K: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), dtype=tl.float32)
    for start in range(0, K, TILE):
        inner = start + tl.arange(0, TILE)
        a_inside = (rows[:, None] < M) & (inner[None, :] < K)
        b_inside = (inner[:, None] < K) & (cols[None, :] < N)
        a = tl.load(a_ptr + rows[:, None] * K + inner[None, :], mask=a_inside, other=0.0)
        b = tl.load(b_ptr + inner[:, None] * N + cols[None, :], mask=b_inside, other=0.0)
        total += tl.dot(a, b, input_precision="ieee")
    inside = (rows[:, None] < M) & (cols[None, :] < N)
    tl.store(c_ptr + rows[:, None] * N + cols[None, :], total, mask=inside)


def main():
    torch.manual_seed(0)
    M, N, K = 90, 88, 64
    a = torch.randn(M, K, device="cuda")
    b = torch.randn(K, N, device="cuda")
    c = torch.empty(M, N, device="cuda")
    kernel = matmul_fixed if "--fixed" in sys.argv else matmul
    kernel[(triton.cdiv(M, 32), triton.cdiv(N, 32))](a, b, c, M, N, K, TILE=32)
    if not torch.allclose(c, a @ b, atol=1e-3, rtol=1e-3):
        sys.exit("product differs from torch")
    print("ok")


if __name__ == "__main__":
    main()
