"""A view whose strides a Triton kernel ignores is refused, unless its order does not matter."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from gpulearn.diagnostics.exceptions import explain
from gpulearn.findings import KernelError

pytestmark = pytest.mark.emulator


@triton.jit(do_not_specialize=["width", "a", "b"])
def rows(x, out, width, a, b, HOW: tl.constexpr):
    """Reads row `program_id` with the strides `a` and `b`, and writes a contiguous output."""
    row, column = tl.program_id(0), tl.arange(0, 32)
    values = tl.load(x + row * a + column * b, column < width, 0.0)
    if HOW == "copy":
        tl.store(out + row * width + column, values, column < width)
    elif HOW == "center":
        tl.store(out + row * width + column, values - tl.sum(values) / width, column < width)
    elif HOW == "max":
        tl.store(out + row, tl.max(tl.where(column < width, values, -float("inf"))))
    else:
        tl.atomic_add(out, tl.sum(values))


@triton.jit
def matmul(a, b, out, K: tl.constexpr, N: tl.constexpr, TRANSPOSED: tl.constexpr):
    m, k, n = tl.arange(0, 16), tl.arange(0, K), tl.arange(0, N)
    offsets = k[:, None] + n[None, :] * K if TRANSPOSED else k[:, None] * N + n[None, :]
    product = tl.dot(tl.load(a + m[:, None] * K + k[None, :]), tl.load(b + offsets))
    tl.store(out + m[:, None] * N + n[None, :], product)


def data(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0)).cuda()


def as_contiguous(x, out, how):
    width = x.shape[-1]
    rows[(x.numel() // width,)](x, out, width, width, 1, how)
    return out


def new(*shape):
    return torch.zeros(shape, device="cuda")


@pytest.mark.parametrize(
    ("view", "output", "how"),
    [
        (lambda: data(6, 3, 20).transpose(0, 1), lambda x: new(3, 6), "max"),
        (lambda: data(6, 3, 20).transpose(0, 1), lambda x: new(18), "max"),
        (lambda: data(5, 5, 20).transpose(0, 1), lambda x: new(5, 5), "max"),
        (lambda: data(7, 20).T, lambda x: new(20, 7), "copy"),
        (lambda: data(7, 20).T, lambda x: new(140), "copy"),
        (lambda: data(7, 20).T, torch.empty_like, "center"),
        (lambda: data(20, 7).T, torch.empty_like, "center"),
        (lambda: data(7, 20), lambda x: new(20, 7).T, "copy"),
    ],
)
def test_a_view_that_is_indexed_as_contiguous_is_refused(view, output, how):
    with pytest.raises(KernelError, match=r"bad-argument.* view of shape"):
        as_contiguous(x := view(), output(x), how)


def test_two_halves_of_one_tensor_are_refused_though_no_access_leaves_them():
    left, right = data(7, 20).chunk(2, 1)
    with pytest.raises(KernelError, match="`x` is a strided view"):
        as_contiguous(left, right, "copy")


def test_a_broadcast_view_is_left_to_the_bounds_check(findings):
    as_contiguous(data(1, 20).expand(7, 20), new(7), "max")
    (finding,) = findings()
    assert finding.kind == "out-of-bounds" and "broadcast view" in finding.hint


def test_a_kernel_that_takes_only_the_row_stride_needs_contiguous_rows():
    x = data(7, 20).T
    with pytest.raises(KernelError, match="`x` is a transposed view"):
        rows[(20,)](x, new(20), 7, x.stride(0), 1, "max")


@pytest.mark.parametrize("shape", [(7, 20), (20, 7), (12, 12)])
def test_order_does_not_matter_to_an_elementwise_kernel_or_a_full_sum(findings, shape):
    x = data(*shape).T
    assert torch.equal(as_contiguous(x, torch.empty_like(x), "copy"), x)
    torch.testing.assert_close(as_contiguous(x, new(1), "sum")[0], x.sum())
    assert findings() == []


def test_rows_may_be_taken_in_any_order_if_the_output_has_the_same_strides(findings):
    x = data(6, 3, 20).transpose(0, 1)
    out = as_contiguous(x, torch.empty_like(x), "center")
    torch.testing.assert_close(out, x - x.mean(2, keepdim=True))
    assert findings() == []


@pytest.mark.parametrize("how", ["copy", "center", "max"])
@pytest.mark.parametrize("shape", [(7, 20), (20, 7), (12, 12), (2, 3)])
def test_a_kernel_may_be_given_the_strides_under_any_names(findings, shape, how):
    x = data(*shape).T
    rows[(len(x),)](x, new(len(x)) if how == "max" else new(*x.shape), shape[0], *x.stride(), how)
    assert findings() == []


@pytest.mark.parametrize("n", [16, 32])
def test_a_transposed_weight_needs_a_kernel_that_expects_it(findings, n):
    a, weight, out = data(16, 16).half(), data(n, 16).half(), new(16, n)
    matmul[(1,)](a, weight.T, out, 16, n, True)
    torch.testing.assert_close(out, a.float() @ weight.float().T, atol=1e-4, rtol=1e-4)
    assert findings() == []
    with pytest.raises(KernelError, match="`b` is a transposed view"):
        matmul[(1,)](a, weight.T, out, 16, n, False)


@triton.jit
def copy_tile(x, out, height, width, stride):
    source = tl.make_tensor_descriptor(x, [height, width], [stride, 1], [8, 8])
    tl.store(out + tl.arange(0, 64), source.load([0, 0]).reshape(64))


@pytest.mark.parametrize(
    ("start", "height", "stride", "said"),
    [(0, 8, 12, None), (0, 1, 10, None), (0, 8, 10, "a stride on axis 0"), (1, 8, 12, "a base")],
)
def test_a_descriptor_made_in_a_kernel_must_suit_tma(start, height, stride, said):
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    x, out = data(128), new(64)
    if said is None:
        copy_tile[(1,)](x[start:], out, height, 8, stride)
        assert torch.equal(out[:8], x[:8])
        return
    with pytest.raises(KernelError, match=f"bad-argument.*{said}") as raised:
        copy_tile[(1,)](x[start:], out, height, 8, stride)
    assert "make_tensor_descriptor" in raised.value.finding.locations[0].text


@pytest.mark.parametrize(
    ("view", "block", "said"),
    [
        (lambda: data(8, 10), [8, 8], "a stride of 10 elements, which is 40 bytes"),
        (lambda: data(8, 12)[:, 1:], [8, 8], "a base address 4 bytes past"),
        (lambda: data(8, 12).T, [8, 8], "a last stride of 12"),
        (lambda: data(8, 12), [32, 2], "blocks that are 8 bytes wide"),
    ],
)
def test_a_descriptor_made_on_the_host_must_suit_tma(view, block, said):
    @triton.jit
    def first_tile(source, out):
        tl.store(out + tl.arange(0, 64), source.load([0, 0]).reshape(64))

    with pytest.raises((AssertionError, KernelError)) as raised:
        first_tile[(1,)](TensorDescriptor.from_tensor(view(), block), new(64))
    finding = explain(raised.value)
    assert finding.kind == "bad-argument" and said in finding.message
