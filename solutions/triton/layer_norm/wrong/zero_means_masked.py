# expect: wrong-result
"""Takes every 0 for a masked element, though real elements may be 0 too."""

import torch
import triton
import triton.language as tl


@triton.jit
def layer_norm_kernel(
    x_ptr, weight_ptr, bias_ptr, y_ptr, mean_ptr, rstd_ptr, cols, eps, BLOCK: tl.constexpr
):
    row = tl.program_id(0)
    columns = tl.arange(0, BLOCK)
    inside = columns < cols
    x = tl.load(x_ptr + row * cols + columns, mask=inside, other=0.0)
    mean = tl.sum(x, axis=0) / cols
    centred = tl.where(x != 0, x - mean, 0.0)
    rstd = tl.rsqrt(tl.sum(centred * centred, axis=0) / cols + eps)

    weight = tl.load(weight_ptr + columns, mask=inside)
    bias = tl.load(bias_ptr + columns, mask=inside)
    tl.store(y_ptr + row * cols + columns, centred * rstd * weight + bias, mask=inside)
    tl.store(mean_ptr + row, mean)
    tl.store(rstd_ptr + row, rstd)


def layer_norm(x, weight, bias, eps):
    rows, cols = x.shape
    y, mean, rstd = torch.empty_like(x), x.new_empty(rows), x.new_empty(rows)
    block = triton.next_power_of_2(cols)
    layer_norm_kernel[(rows,)](
        x, weight, bias, y, mean, rstd, cols, eps, BLOCK=block, num_warps=max(4, block // 512)
    )
    return y, mean, rstd
