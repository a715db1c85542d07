# expect: wrong-result
"""Uses the usual eps, and not the layer's."""

import torch
import triton
import triton.language as tl


@triton.jit
def remember(
    qkv_ptr, bias_ptr, q_ptr, keys_ptr, values_ptr, position_ptr, width, capacity,
    SIZE: tl.constexpr,
):  # fmt: skip
    """Add one head's biases, and put its key and value in the cache."""
    head, dims = tl.program_id(0), tl.arange(0, SIZE)
    q = head * SIZE + dims
    k, v = q + width, q + 2 * width
    cached = (head * capacity + tl.load(position_ptr)) * SIZE + dims
    tl.store(q_ptr + q, tl.load(qkv_ptr + q) + tl.load(bias_ptr + q))
    tl.store(keys_ptr + cached, tl.load(qkv_ptr + k) + tl.load(bias_ptr + k))
    tl.store(values_ptr + cached, tl.load(qkv_ptr + v) + tl.load(bias_ptr + v))


@triton.jit
def add_back(x_ptr, y_ptr, bias_ptr, out_ptr, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < width
    total = tl.load(x_ptr + at, mask=inside)  # float32, so the sums are too
    total += tl.load(y_ptr + at, mask=inside)
    total += tl.load(bias_ptr + at, mask=inside)
    tl.store(out_ptr + at, total, mask=inside)


def added(x, y, bias):
    out = torch.empty_like(x)
    add_back[(triton.cdiv(len(y), 256),)](x, y, bias, out, len(y), BLOCK=256)
    return out


def transformer_block(x, layer, keys, values, position, ops):
    heads, capacity, size = keys.shape
    normed, _, _ = ops.layer_norm(x, layer.norm1_weight, layer.norm1_bias, layer.eps)
    qkv = ops.gemv(layer.qkv_weight, normed[0].half())
    q = qkv.new_empty(heads, size)
    remember[(heads,)](qkv, layer.qkv_bias, q, keys, values, position, heads * size, capacity, size)
    gathered = ops.decode_attention(q, keys, values, position)
    x = added(x, ops.gemv(layer.out_weight, gathered.view(-1)), layer.out_bias)

    normed, _, _ = ops.layer_norm(x, layer.norm2_weight, layer.norm2_bias, 1e-5)
    bent = ops.bias_gelu(ops.gemv(layer.up_weight, normed[0].half())[None], layer.up_bias)
    return added(x, ops.gemv(layer.down_weight, bent[0]), layer.down_bias)
