"""What C++ leaves undefined: shift counts, uninitialized locals, and the alignment of arrays."""

import cupy as cp
import numpy as np
import pytest
from support.kernels import blamed, kinds

from gpulearn.findings import KernelError

pytestmark = pytest.mark.emulator


@pytest.fixture
def run(reports):
    def run(body, n=0, header="", threads=32, options=()):
        source = f"""{header}
        extern "C" __global__ void k(const unsigned* x, unsigned* out, int n) {{
            int t = threadIdx.x;
            {body}
        }}"""
        kernel = cp.RawKernel(source, "k", ("-std=c++17", *options))
        x, run.out = cp.arange(1, 257, dtype=cp.uint32), cp.zeros(256, cp.uint32)
        try:
            kernel((1,), (threads,), (x, run.out, np.int32(n)), shared_mem=512)
        except KernelError:
            assert reports[-1].stopped
        return reports[-1]

    return run


def errors(report):
    return [kind for kind, severity in kinds(report) if severity == "error"]


@pytest.mark.parametrize(
    ("body", "legal", "illegal"),
    [
        ("out[t] = x[t] & ((1u << n) - 1);", 31, 32),
        ("out[t] = (int)x[t] >> n;", 0, -1),
        ("out[t] = x[t] | x[t + 1] << (32 - n);", 1, 0),
        ("out[t] = (1ull << n) >> 32;", 63, 64),
        ("out[t] = (unsigned short)((unsigned short)x[t] << n);", 20, 32),
        ("if (x[t] >> n & 1) out[t] = 1;", 4, 40),
        (
            "unsigned m = (1u << n) - 1; for (int i = 0; i < x[3]; ++i) if (x[i]) out[t] += m;",
            5,
            32,
        ),
    ],
)
def test_a_shift_count_out_of_range_is_undefined(body, legal, illegal, run):
    assert errors(run(body, legal)) == []
    (finding,) = run(body, illegal).findings
    assert finding.kind == "undefined-behavior" and blamed(finding)[0] == body


@pytest.mark.parametrize(
    ("header", "body"),
    [
        ("", "out[t] = x[t] & ((1u << 32) - 1);"),
        ("", "unsigned long long both = x[t] << 32 | x[0]; out[t] = both >> 8;"),
        ("__device__ unsigned mask(int w) { return (1u << w) - 1; }", "*out = *x & mask(32);"),
        ("", "for (int i = 0; i < 4; ++i) out[i] = x[i] >> 32 - 8 * i;"),
        ("", "unsigned v = *x; long w = 30; v <<= w + 2; *out = v;"),
        ("#define MASK(w) ((1u << (w)) - 1)", "out[t] = x[t] & MASK(32);"),
        (
            "template <int W> __device__ int low(int a) { return a & (1 << W) - 1; }",
            "*out = low<32>(n);",
        ),
    ],
)
def test_a_constant_count_is_found_though_the_compiler_folds_it(header, body, run):
    (finding,) = run(body, 7, header, threads=1).findings
    assert finding.message == "k uses the result of a 32-bit shift by 32"


@pytest.mark.parametrize(
    "body",
    [
        "out[t] = n < 32 ? x[t] >> n : 0;",
        "unsigned m = (1u << n) - 1; if (n == 32) m = ~0u; out[t] = x[t] & m;",
        "out[t] = (x[t] >> n) * (x[t] > 999);",
        "out[t] = n < 32 && (x[t] >> n & 1);",
        "out[t] = __funnelshift_lc(x[t], 1, n) + __funnelshift_rc(x[t], 1, n + 1);",
        'asm("shl.b32 %0, %1, %2;" : "=r"(out[t]) : "r"(x[t]), "r"(n));',
        "unsigned long long v = x[t]; n -= 32; out[t] = (v << n | v >> (-n & 63)) >> 1;",
        "out[t] = ((unsigned __int128)x[t] * x[1] << 60 >> (n - 32 + 4 * t)) >> 3;",
        "for (int i = 0; i < 5; ++i) out[t] += (i ? x[i] >> (32 - i) : 0) + (1ull * n << 9 * i);",
        "const int W = 32; if (W < n) out[t] = x[t] << W;",
        "out[t] = 9 * (sinf(x[t] * 1e9f) + cos(ldexp(1.1, 30 * t)) + fmodf(x[t] * 1e30f, n) + 3);",
    ],
)
def test_a_shift_that_is_discarded_or_not_the_users_is_legal(body, run):
    assert errors(run(body, 32, options=["--device-int128"])) == []


@pytest.mark.parametrize(
    ("name", "body"),
    [
        (
            "acc",
            "float acc[2]; for (int i = 0; i < 2; ++i) acc[i] += x[i]; out[t] = acc[0] + acc[1];",
        ),
        (
            "b",
            "int a[2] = {}, b[2][2], c = 1; b[0][0] = x[t]; out[t] = a[1] + b[0][0] * b[1][1] + c;",
        ),
        ("flags", "bool flags[4]; if (x[t] > 3) flags[1] = true; out[t] = flags[1];"),
        ("v", "float4 v; v.x = x[t]; out[t] = v.x + v.y;"),
        ("total", "int total; total += x[t]; out[t] = total;"),
        ("big", "int big[1000]; out[t] = big[n];"),
    ],
)
def test_an_uninitialized_local_is_found_though_the_optimizer_erases_it(name, body, run):
    report = run(body)
    assert errors(report) == ["uninitialized-read"]
    assert report.findings[0].message == f"k uses {name} before it is initialized"


def test_an_uninitialized_array_in_a_template_is_found(run):
    header = """template <int N> __device__ float sum(const unsigned* x) {
        float partial[N];
        for (int i = 0; i < N; ++i) partial[i] += x[i];
        return partial[0] + partial[N - 1];
    }"""
    (finding,) = run("out[t] = sum<4>(x);", header=header).findings
    assert blamed(finding)[0] == "float partial[N];"


@pytest.mark.parametrize(
    "body",
    [
        "int v[4]; for (int i = 0; i < 4; ++i) if (i < n) v[i] = x[i];"
        "for (int i = 0; i < 4; ++i) if (v[i] > 1) v[i] /= x[9];"
        "for (int i = 0; i < 4; ++i) if (i < n) out[4 * t + i] = v[i];",
        "unsigned word; for (int i = 0; i < 4; ++i) ((char*)&word)[i] = x[i]; out[t] = word;",
        "int v; if (t == 0) v = x[0]; out[t] = __shfl_sync(~0u, v, 0);",
        "struct S { int a = 1; } s; struct T { int a; __device__ T() : a(2) {} } u[2];"
        "out[t] = s.a + u[1].a;",
        "struct P { char c; int a; } p; p.c = 1, p.a = 2; ((P*)out)[t] = p;",
        "int a[2], b = (a[0] = 1, a[1] = 2); out[t] = a[0] + a[1] + b;",
        "switch (n) { case 1: int v; v = x[0]; out[t] = v; break; case 2: out[t] = 1; }",
        "__shared__ int s[32]; s[t] = 1; __syncthreads(); out[t] = s[31 - t];",
    ],
)
def test_locals_that_are_set_before_they_matter_are_legal(body, run):
    assert errors(run(body, 2)) == []


def test_a_shift_among_templates_does_not_cost_the_check_of_locals(run):
    header = "template <class T> struct Box { T v; };"
    body = "Box<Box<int>> b = {{1 << n}}; int a[1];\n out[t] = a[0] + b.v.v;"
    assert errors(run(body, header=header)) == ["uninitialized-read"]


def test_plainly_set_locals_and_ordinary_shifts_need_no_second_run(run):
    body = (
        "int v[4], sum; for (int i = 0; i < 4; ++i) v[i] = x[i] >> i << n;"
        "sum = v[0] * v[3]; out[t] = sum;"
    )
    assert run(body).launch.kernel.instrumented == ""


FILL = "for (int j = 0; j < 4; ++j) tile[t + 32 * j] = x[t + 32 * j]; __syncthreads();"
FLAG = "if (t == 0) flag = x[0]; __syncthreads(); out[32 + t] = flag;"
READ = "uint4 v = ((uint4*)tile)[t]; out[t] = v.x + v.y + v.z + v.w;"
ADDRESS = '"r"((unsigned)__cvta_generic_to_shared(tile + 4 * t))'
VECTOR_ACCESSES = {
    "load": READ,
    "store": "((uint2*)tile)[t] = {x[0], x[1]}; __syncthreads(); out[t] = tile[t];",
    "cp.async": f'asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" :: {ADDRESS}, "l"(x));'
    'asm volatile("cp.async.wait_all;");',
    "ldmatrix": 'asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"'
    f': "=r"(out[t]) : {ADDRESS});',
}


@pytest.mark.parametrize("access", VECTOR_ACCESSES.values(), ids=VECTOR_ACCESSES)
def test_a_vector_access_to_an_array_that_ptxas_puts_off_alignment_stops(access, run):
    report = run(f"__shared__ unsigned flag, tile[128]; {FLAG} {FILL} {access}")
    assert report.stopped.kind == "misaligned"
    assert "tile, which starts 4 bytes past a multiple of" in report.stopped.message
    aligned = "__shared__ unsigned flag; __shared__ __align__(16) unsigned tile[128];"
    assert run(f"{aligned} {FLAG} {FILL} {access}").findings == []


@pytest.mark.parametrize(
    ("declarations", "found"),
    [
        ("__shared__ unsigned tile[128]; unsigned flag = 0;", []),
        ("__shared__ unsigned pad[4], tile[128]; auto& flag = pad[n];", []),
        ("__shared__ unsigned flag; extern __shared__ unsigned tile[];", []),
        ("__shared__ unsigned unused, tile[128]; unsigned flag = 0;", []),
        ("__shared__ unsigned tile[128], flag;", [("misaligned", "advice")]),
    ],
)
def test_alignment_that_comes_from_the_layout_is_no_error(declarations, found, run):
    assert kinds(run(f"{declarations} {FLAG} {FILL} {READ}")) == found


def test_a_pointer_that_the_kernel_aligns_itself_reads_the_right_elements(run):
    start = "unsigned* tile = (unsigned*)((size_t)raw + 15 & ~15ull);"
    assert run(f"__shared__ unsigned flag, raw[131]; {start} {FLAG} {FILL} {READ}").findings == []
    assert run.out[:32].tolist() == np.arange(1, 129).reshape(32, 4).sum(axis=1).tolist()


@pytest.mark.parametrize(("length", "found"), [(10, ["misaligned"]), (8, [])])
def test_a_local_array_is_aligned_as_its_stack_frame_is(length, found, run):
    body = f"unsigned tile[{length}]; for (int i = 0; i < n; ++i) tile[i % {length}] = x[i];"
    assert errors(run(body + READ.replace("tile)[t]", "tile)[t & 1]"), 10)) == found
