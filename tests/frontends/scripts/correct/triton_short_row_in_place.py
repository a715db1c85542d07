# A program keeps one element of a short row, then overwrites the row with values that depend on a reduction
# over it. Only one warp stores anything, and its shuffles lie between the loads and the stores.
import torch
import triton
import triton.language as tl


@triton.jit
def centre(rows, firsts, WIDTH: tl.constexpr):
    row = rows + tl.program_id(0) * WIDTH
    kept = tl.load(row + 1)
    x = tl.load(row + tl.arange(0, WIDTH))
    tl.store(row + tl.arange(0, WIDTH), x - tl.max(x))
    tl.store(firsts + tl.program_id(0), kept)


x = torch.randn(4, 8, device="cuda")
before, kept = x.clone(), torch.empty(4, device="cuda")
centre[(4,)](x, kept, 8)
assert torch.equal(x, before - before.amax(1, keepdim=True)) and torch.equal(kept, before[:, 1])
print("ok")
