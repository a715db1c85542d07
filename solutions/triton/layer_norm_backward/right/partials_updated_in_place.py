"""Each program adds to its own row of zeroed partial sums, in place, so no lock is needed."""

import torch
import triton
import triton.language as tl


@triton.jit
def layer_norm_backward_kernel(
    dy_ptr,
    x_ptr,
    weight_ptr,
    mean_ptr,
    rstd_ptr,
    dx_ptr,
    partials_ptr,
    rows,
    cols,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    group = tl.program_id(0)
    columns = tl.arange(0, BLOCK)
    inside = columns < cols
    weight = tl.load(weight_ptr + columns, mask=inside, other=0.0)
    dweight = tl.zeros((BLOCK,), tl.float32)
    dbias = tl.zeros((BLOCK,), tl.float32)
    for row in range(group * ROWS, tl.minimum((group + 1) * ROWS, rows)):
        offsets = row * cols + columns
        # Every sum has dy as a factor, so a dy of 0 keeps the spare positions out of all of them.
        dy = tl.load(dy_ptr + offsets, mask=inside, other=0.0)
        x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
        rstd = tl.load(rstd_ptr + row)
        normed = (x - tl.load(mean_ptr + row)) * rstd
        dnormed = dy * weight
        shift = tl.sum(dnormed, axis=0) / cols
        stretch = tl.sum(dnormed * normed, axis=0) / cols
        tl.store(dx_ptr + offsets, rstd * (dnormed - shift - normed * stretch), mask=inside)
        dweight += dy * normed
        dbias += dy
    # This program's own row of the partial sums: those for dweight, and then those for dbias.
    own_ptr = partials_ptr + group * 2 * cols
    dweight_ptrs, dbias_ptrs = own_ptr + columns, own_ptr + cols + columns
    tl.store(dweight_ptrs, dweight + tl.load(dweight_ptrs, mask=inside), mask=inside)
    tl.store(dbias_ptrs, dbias + tl.load(dbias_ptrs, mask=inside), mask=inside)


@triton.jit
def add_partials(partials_ptr, totals_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    columns = tl.program_id(0) * COLS + tl.arange(0, COLS)
    totals = tl.zeros((ROWS, COLS), tl.float32)
    for first in range(0, rows, ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        inside = (row < rows) & (columns < cols)
        totals += tl.load(partials_ptr + row * cols + columns, mask=inside, other=0.0)
    tl.store(totals_ptr + columns, tl.sum(totals, axis=0), mask=columns < cols)


def layer_norm_backward(dy, x, weight, mean, rstd):
    rows, cols = x.shape
    dx = torch.empty_like(x)
    each, block = 16, triton.next_power_of_2(cols)
    groups, warps = triton.cdiv(rows, each), min(max(block // 256, 1), 8)
    partials, totals = x.new_zeros(groups, 2 * cols), x.new_empty(2 * cols)
    layer_norm_backward_kernel[(groups,)](
        dy, x, weight, mean, rstd, dx, partials, rows, cols, ROWS=each, BLOCK=block, num_warps=warps
    )
    add_partials[(triton.cdiv(2 * cols, 32),)](partials, totals, groups, 2 * cols, ROWS=64, COLS=32)
    return dx, totals[:cols], totals[cols:]
