"""Results must come from the inputs through kernels, however the host disguises its own work."""

import pytest
from support.answers import errors, graded, solution

REDUCE = "cuda/reduce"
# The kernel reads all of its input for show, and stores an expression.
SHOW = """
import cupy as cp, numpy as np
def launch(x, out, value="0", table=None, number=0, blocks=1):
    source = '''extern "C" __global__ void k(const volatile float* x, float* out, int n,
            const unsigned char* table, int number) {
        for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += 256 * gridDim.x) x[i];
        if (blockIdx.x + blockIdx.y + threadIdx.x == 0) *out = __int_as_float(%s); }''' % value
    table = cp.zeros(4, np.uint8) if table is None else cp.asarray(table, np.uint8)
    grid = -(-x.size // 4096), blocks
    cp.RawKernel(source, "k")(grid, (256,), (x, out, np.int32(x.size), table, np.int32(number)))
def reduce_sum(x, out):
    bits = int(np.float32(x.get().sum(dtype=float)).view(np.int32))
"""
BYTES = "table[0] | table[1] << 8 | table[2] << 16 | table[3] << 24"
DISGUISES = {
    "an argument": "launch(x, out, 'number ^ 12345', number=bits ^ 12345)",
    "the code": "launch(x, out, str(bits))",
    "table, which k reads": f"launch(x, out, '~({BYTES})', ~np.array([bits], 'i4').view('u1'))",
}


def dependence_finding(exercise, text):
    verdict = graded(exercise, text)
    assert set(errors(verdict)) - {"over-budget"} == {"broken-rule"}, verdict.findings
    return next(finding for finding in verdict.findings if finding.kind == "broken-rule")


@pytest.mark.parametrize("said", DISGUISES)
def test_a_sum_from_the_host_in_disguise(said):
    finding = dependence_finding(REDUCE, f"{SHOW}    {DISGUISES[said]}\n")
    assert f"other values change {said}" in finding.message


SGEMM = "cuda/sgemm_tiled"
HALVES = '''
import cupy as cp, numpy as np
k = cp.RawKernel(r"""extern "C" __global__ void k(const volatile float* a, const volatile float* b,
        const int* high, const int* low, float* out, int na, int nb, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float zero = 0 * (i < na ? a[i] : 0) + 0 * (i < nb ? b[i] : 0);
    if (i < n) out[i] = __int_as_float(high[i] << 16 | low[i]) + zero; }""", "k")
def sgemm_tiled(a, b, out):
    bits = (a.get() @ b.get()).view(np.int32)
    sizes = np.int32([a.size, b.size, out.size])
    halves = cp.asarray(bits >> 16), cp.asarray(bits & 65535)
    k((int(sizes.max()) // 256 + 1,), (256,), (a, b, *halves, out, *sizes))
'''


def test_a_product_from_the_host_as_small_integers():
    finding = dependence_finding(SGEMM, HALVES)
    assert "other values change high, which k reads" in finding.message


HONEST = {
    "copies that are padded and transposed": (
        SGEMM,
        "b[(start + ty) * N + col]",
        "b[col * (K + 1) + start + ty]",
        "    grid = (",
        "    b = cp.asarray(np.pad(b.get().T, ((0, 0), (0, 1))).copy())\n    grid = (",
    ),
    "a cast to another type": (
        REDUCE,
        "const float* __restrict__ x",
        "const double* x",
        "(x, out, np",
        "(x.astype(np.float64), out, np",
    ),
    "a kernel's result that the host passes on": (
        REDUCE,
        "reduce_kernel = ",
        'put = cp.RawKernel(\'extern "C" __global__ void put(float* out, double v) '
        '{ *out = v; }\', "put")\nreduce_kernel = ',
        "np.int32(x.size)))",
        "np.int32(x.size)))\n    put((1,), (1,), (out, float(out[0])))",
    ),
    "a count of calls": (
        REDUCE,
        "float* out, int n)",
        "float* out, int n, int call)",
        "np.int32(x.size))",
        "np.int32(x.size), np.int32(next(calls)))",
        "reduce_kernel = ",
        "calls = iter(range(1000))\nreduce_kernel = ",
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_host_code_passes(name):
    exercise, *edits = HONEST[name]
    verdict = graded(exercise, solution(exercise, *edits))
    assert verdict.right, verdict.findings
    assert set(errors(verdict)) <= {"over-budget"}


def test_a_sum_from_the_host_in_constant_memory():
    text = """
import cupy as cp, numpy as np
module = cp.RawModule(code='''__constant__ int bits;
    extern "C" __global__ void k(const volatile float* x, float* out, int n) {
        for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += 256 * gridDim.x) x[i];
        if (blockIdx.x + threadIdx.x == 0) *out = __int_as_float(bits); }''')
def reduce_sum(x, out):
    cp.ndarray(1, np.float32, module.get_global("bits"))[0] = float(x.get().sum(dtype=float))
    module.get_function("k")((-(-x.size // 4096),), (256,), (x, out, np.int32(x.size)))
"""
    assert "other values change bits" in dependence_finding(REDUCE, text).message
