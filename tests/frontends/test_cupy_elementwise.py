"""`ElementwiseKernel`, `ReductionKernel` and `fuse`, the same on the emulator and on a GPU."""

import linecache

import cupy as cp
import numpy as np
import pytest

from gpulearn.diagnostics.exceptions import explain

GAP = cp.ElementwiseKernel("T x, T y", "T z", "T d = x - y; z = d * d", "gap")
NORM = cp.ReductionKernel("T x", "T y", "x * x", "a + b", "y = sqrt(a)", "0", "length")


def findings(reports):
    return [finding for report in reports for finding in report.findings]


@pytest.mark.parametrize("dtype", ["f2", "f4", "i8", "c8"])
def test_views_and_scalars_are_broadcast(dtype):
    x, y = np.arange(6).reshape(2, 3).astype(dtype), np.array([1, 3], dtype)
    z = GAP(cp.asarray(x).T[::-1], cp.asarray(y))
    assert (z.dtype, z.tolist()) == (x.dtype, ((x.T[::-1] - y) ** 2).tolist())
    assert GAP(cp.asarray(y), 5).tolist() == [16, 4]


def test_outputs_may_be_given_and_may_be_several(reports):
    split = cp.ElementwiseKernel(
        "int32 x", "int32 low, float32 high", "if (x < 0) continue; low = x % 10; high = tens(x);",
        preamble="__device__ int tens(int x) { return x / 10; }",
    )  # fmt: skip
    low, high = cp.full(300, 7, "i4"), cp.zeros(300, "f4")
    split(cp.arange(-1, 299, dtype="i4"), low, high)
    assert (low[:3].tolist(), high[-1].item(), findings(reports)) == ([7, 0, 1], 29, [])


def test_raw_arrays_are_indexed_by_hand():
    flip = cp.ElementwiseKernel(
        "raw T x", "raw T y", "y[i] = x[_ind.size() - 1 - i] + x.shape()[0]"
    )
    y = cp.zeros(6)
    flip(cp.arange(6.0).reshape(2, 3).T, y, size=6)
    assert y.tolist() == [8, 5, 7, 4, 6, 3]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (lambda: (cp.ones(2), cp.ones(2, "f4")), TypeError),
        (lambda: (cp.ones(2), np.ones(2)), TypeError),
        (lambda: (cp.ones(2),), TypeError),
        (lambda: (cp.ones(2), cp.ones(3)), ValueError),
    ],
)
def test_what_cupy_refuses(arguments, error):
    with pytest.raises(error):
        GAP(*arguments())


@pytest.mark.emulator
def test_mistakes_are_placed_in_the_operation(reports):
    operation = """
        z = x[i];
        z += x[i + 1];  // one too far
    """
    cp.ElementwiseKernel("raw T x", "T z", operation, "pairs")(cp.ones(4), cp.empty(4))
    (finding,) = findings(reports)
    place = finding.locations[0]
    assert "x[4]" in place.note and "too far" in linecache.getline(place.file, place.line)
    with pytest.raises(cp.cuda.compiler.CompileException) as raised:
        cp.ElementwiseKernel("T x", "T z", "z = x + unknown_name")(cp.ones(4))
    (place,) = explain(raised.value).locations
    assert "unknown_name" in linecache.getline(place.file, place.line)


@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2)])
def test_reductions(axis, reports):
    x = np.random.default_rng(0).random((5, 70, 37), np.float32)
    expected = np.sqrt((x * x).sum(axis, np.float64, keepdims=True))
    cp.testing.assert_allclose(NORM(cp.asarray(x), axis=axis, keepdims=True), expected, rtol=1e-5)
    assert findings(reports) == []


def test_a_reduction_with_a_type_of_its_own():
    spread = cp.ReductionKernel(
        "T x, T scale", "T y", "Span(x * scale)", "Span(min(a.low, b.low), max(a.high, b.high))",
        "y = a.high - a.low", "", reduce_type="Span",
        preamble="""struct Span {
            float low, high;
            __device__ Span(float low = 1e9, float high = -1e9) : low(low), high(high) {}
            __device__ explicit Span(double x) : low(x), high(x) {}
        };""",
    )  # fmt: skip
    assert spread(cp.asarray([[3.0, -1, 8], [2, 2, 2]]), 2, axis=1).tolist() == [18, 0]


def test_a_fused_function_takes_either_kind_of_array():
    @cp.fuse(kernel_name="dot")
    def dot(x, y):
        return cp.sum(x * y, axis=-1)

    assert dot(cp.arange(3), cp.arange(3)).item() == dot(np.arange(3), np.arange(3)) == 5
