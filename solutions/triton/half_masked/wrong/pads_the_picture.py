# expect: over-budget
# says: memory
# numbers: right
"""The picture is padded to whole tiles, so that the faulty masks do no harm."""

import torch
import triton
import triton.language as tl


@triton.jit
def calibrate_kernel(
    raw_ptr, dark_ptr, gain_ptr, out_ptr, rows, cols,
    TILE_ROWS: tl.constexpr, TILE_COLS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    col = tl.program_id(1) * TILE_COLS + tl.arange(0, TILE_COLS)[None, :]
    offsets = row * cols + col
    inside = offsets < rows * cols
    raw = tl.load(raw_ptr + offsets, mask=inside)
    dark = tl.load(dark_ptr + row, mask=row < rows)
    gain = tl.load(gain_ptr + col)
    tl.store(out_ptr + offsets, (raw - dark) * gain, mask=inside)


def calibrate(raw, dark, gain):
    width = len(gain)
    raw, gain = (torch.nn.functional.pad(tensor, (0, -width % 128)) for tensor in (raw, gain))
    rows, cols = raw.shape
    out = torch.empty_like(raw)
    tile = (8, 128)
    grid = (triton.cdiv(rows, tile[0]), triton.cdiv(cols, tile[1]))
    calibrate_kernel[grid](raw, dark, gain, out, rows, cols, *tile)
    return out[:, :width]
