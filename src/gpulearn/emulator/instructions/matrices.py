"""Tensor Core instructions: a warp holds small matrices, each lane a few of their elements.

In every fragment, lane `4 * g + t` holds piece `t` of row (or, for B, column) `g`.
"""

from __future__ import annotations

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.form import Form, Step, UnsupportedError
from gpulearn.emulator.instructions.rounding import widen
from gpulearn.emulator.instructions.table import decoder
from gpulearn.emulator.instructions.transfers import column_writer, columns, describe
from gpulearn.emulator.instructions.warps import whole_warps
from gpulearn.emulator.lanes import Group, Lanes
from gpulearn.emulator.launch import WARP
from gpulearn.emulator.shadows import Marks, merge
from gpulearn.findings import Finding, KernelError

# The depths that each input type has, among the 16 x 8 shapes.
DEPTHS = {"f16": (8, 16), "bf16": (8, 16), "tf32": (4, 8), "s8": (16, 32), "u8": (16, 32)}


def _full_warps(batch: Batch, form: Form) -> Group:
    group = batch.active
    if group.count != group.warps * WARP:
        message = (
            f"in {batch.launch.kernel.name}, only part of a warp runs {form.instruction.opcode}"
        )
        hint = "All 32 threads of a warp must run this instruction together."
        raise KernelError(Finding("divergent-barrier", message, form.site.at(""), hint))
    return group


@decoder("ldmatrix.sync.m8n8", types=("b16",))
def load_matrices(form: Form) -> Step:
    """Each of the first 8, 16 or 32 lanes names one 16-byte row; every lane receives a share."""
    whole_warps(form)
    count, transposed = int(form.require(("x1", "x2", "x4"))[1]), form.take("trans")
    transfer = describe(form, "read", form.take("shared"), np.uint16, 8)
    locate, offset = form.address(form.operands[1])
    write = column_writer(form, form.items(0), "b32")

    def deal(rows: Lanes) -> Lanes:
        matrices = rows.reshape(-1, count, 8, 8)
        matrices = matrices.swapaxes(2, 3) if transposed else matrices
        return matrices.reshape(-1, count, WARP, 2).swapaxes(1, 2).reshape(-1, count, 2)

    def step(batch: Batch) -> None:
        group = _full_warps(batch, form)
        naming = group if count == 4 else Group(group.mask & (batch.lane_ids < 8 * count))
        rows, marks = batch.memory.load(transfer, locate(batch, naming), offset)
        values = np.ascontiguousarray(deal(rows)).view(np.uint32)[..., 0]
        write(batch, values, None if marks is None else deal(marks).max(axis=2))

    return step


def _elements(words: Lanes, type_: str) -> Lanes:
    """Registers as float64 elements, indexed [warp, g, t, register, element of the register]."""
    if type_ in ("f16", "bf16"):
        values = widen(words.view(np.uint16), type_)
    elif type_ == "tf32":
        values = (words & 0xFFFFE000).view(np.float32)  # the hardware ignores the low 13 bits
    else:
        values = words.view(
            {"f32": np.float32, "s32": np.int32, "s8": np.int8, "u8": np.uint8}[type_]
        )
    return values.astype(np.float64).reshape(len(words) // WARP, 8, 4, words.shape[1], -1)


@decoder("mma.sync.row.col")
def multiply_accumulate(form: Form) -> Step:
    whole_warps(form)
    depth = int(form.require([f"m16n8k{k}" for k in (4, 8, 16, 32)]).split("k")[1])
    d_type, a_type, b_type, c_type = form.types
    if depth not in DEPTHS.get(a_type, ()) or d_type != c_type:
        raise UnsupportedError
    read_a, read_b, read_c = (columns(form, form.items(position), "b32") for position in (1, 2, 3))
    write = column_writer(form, form.items(0), "b32")
    form.tally.per_warp.update({"mma": 1, "tensor_flops": 2 * 16 * 8 * depth})

    def step(batch: Batch) -> None:
        group = _full_warps(batch, form)
        (a, a_marks), (b, b_marks) = read_a(batch, group), read_b(batch, group)
        (c, c_marks), warps = read_c(batch, group), group.warps
        # A's registers alternate between rows g and g + 8, and then move along k, as B's do.
        left = _elements(a, a_type).reshape(warps, 8, 4, a.shape[1] // 2, 2, -1)
        left = left.transpose(0, 4, 1, 3, 2, 5).reshape(warps, 16, depth)
        right = _elements(b, b_type).transpose(0, 3, 2, 4, 1).reshape(warps, depth, 8)
        product = (left @ right).reshape(warps, 2, 8, 4, 2).transpose(0, 2, 3, 1, 4)
        total = product.reshape(-1, 4) + _elements(c, c_type).reshape(-1, 4)
        if d_type == "s32":
            result = total.astype(np.int64).astype(np.uint32)
        else:
            result = total.astype(np.float32 if d_type == "f32" else np.float16).view(np.uint32)
        write(batch, result, merge((c_marks, _product_marks(a_marks, b_marks, c.shape[1]))))

    return step


def _product_marks(a: Marks, b: Marks, registers: int) -> Marks:
    """A doubt about an element of A reaches its row of the result; one about B, its column."""
    rows = columns_ = None
    if a is not None:
        rows = a.reshape(-1, 8, 4, a.shape[1] // 2, 2).max(axis=(2, 3))[:, :, None, :, None]
    if b is not None:
        columns_ = b.reshape(len(b) // WARP, 8, -1).max(axis=2).reshape(-1, 1, 4, 1, 2)
    both = merge((rows, columns_))
    if both is None:
        return None
    by_element = np.broadcast_to(both, (len(both), 8, 4, 2, 2))
    return by_element.reshape(len(both) * WARP, registers, -1).max(axis=2)
