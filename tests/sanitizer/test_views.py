"""A kernel that leaves a view is out of bounds, though the memory behind it is there."""

import cupy as cp
import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from numba import cuda

from gpulearn.findings import KernelError

pytestmark = pytest.mark.emulator


@cuda.jit
def shift(x, out, n):
    i = cuda.grid(1)
    if i < n:
        out[i] = x[i]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (slice(0, 40), slice(8, 28), "shift writes past the end of out, which has 20 elements"),
        (slice(4, 24), slice(0, 40), "shift reads past the end of x, which has 20 elements"),
        (slice(0, 40, 2), slice(0, 40), "shift reads past the end of x, which has 20 elements"),
    ],
)
def test_leaving_a_view_is_named(source, target, message, reports):
    x, out = (cuda.to_device(np.ones(64, np.float32)) for _ in range(2))
    shift[1, 32](x[source], out[target], 21)
    (finding,) = reports[-1].findings
    assert (finding.kind, finding.message) == ("out-of-bounds", message)
    assert "thread 20" in finding.locations[0].note


def test_two_views_of_one_array_may_each_be_used_whole(reports):
    x = cuda.to_device(np.arange(64, dtype=np.float32))
    shift[1, 32](x[40:60], x[29:9:-1], 20)
    assert reports[-1].findings == []
    assert x.copy_to_host()[10] == 59


WIDE_COPY = """extern "C" __global__ void copy(const float4* x, float4* out, int step)
{ out[threadIdx.x] = x[threadIdx.x * step]; }"""


@pytest.mark.parametrize("length", [9, 11, 12])
@pytest.mark.parametrize(("name", "verb"), [("x", "reads"), ("out", "writes")])
def test_a_wide_access_that_starts_inside_a_view_may_not_end_outside(name, verb, length, reports):
    arrays = {"x": cp.ones(64, cp.float32), "out": cp.ones(64, cp.float32)}
    arrays[name] = arrays[name][4 : 4 + length]
    cp.RawKernel(WIDE_COPY, "copy")((1,), (3,), (*arrays.values(), np.int32(1)))
    notes = [finding.locations[0].note for finding in reports[-1].findings]
    assert [note.endswith(f"{verb} {name}[{length}]") for note in notes] == [True] * (length < 12)


@pytest.mark.parametrize(("cols", "kinds"), [(3, ["bad-argument"]), (4, [])])
def test_a_vector_load_may_not_reach_into_the_gap_between_rows(cols, kinds, reports):
    x, out = cp.ones((4, 8), cp.float32)[:, :cols], cp.ones(64, cp.float32)
    assert x.strides == (32, 4)
    cp.RawKernel(WIDE_COPY, "copy")((1,), (3,), (x, out, np.int32(2)))
    assert [
        finding.kind for finding in reports[-1].findings if finding.severity == "error"
    ] == kinds


def test_a_misaligned_access_is_counted_from_the_start_of_its_view():
    x, out = cp.ones(128, cp.float32), cp.ones(64, cp.float32)
    said = "16 bytes at byte 0 of x, which starts 4 bytes past a multiple of 16"
    with pytest.raises(KernelError, match=said):
        cp.RawKernel(WIDE_COPY, "copy")((1,), (3,), (x[65:], out, np.int32(1)))


@triton.jit
def double_rows(x, out, row_stride, WIDTH: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, WIDTH)
    tl.store(out + row * WIDTH + column, 2 * tl.load(x + row * row_stride + column))


def test_a_kernel_that_takes_a_strided_view_for_contiguous_is_named(reports):
    x, out = torch.ones(4, 48, device="cuda")[:, :32], torch.empty(4, 32, device="cuda")
    double_rows[(4,)](x, out, x.stride(0), 32)
    assert reports[-1].findings == []
    double_rows[(4,)](x, out, 32, 32)
    (finding,) = reports[-1].findings
    assert finding.kind == "bad-argument"
    assert finding.message.endswith(
        "reads between the elements of x, a view whose strides are (48, 1)"
    )
