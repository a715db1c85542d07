"""Index arithmetic that wraps is named at its line, and deliberate wrapping is left alone."""

import numpy as np
import pytest
from support.kernels import blamed, emulate, fresh, from_cuda, kinds

pytestmark = pytest.mark.emulator
GIB = 1 << 30


def run(body, size, *, a=0, b=0, unoptimized=False):
    source = f"""__global__ void k(char* x, int a, int b) {{
        int t = threadIdx.x;
        {body}
    }}"""
    return emulate(from_cuda(source, unoptimized), 1, 32, fresh(size, np.int8), a, b)


WRAPS = {
    "a signed product": ("int i = a * b + t; // here\n x[i] = 1;", 3 * GIB, 50_000, 50_000),
    "a cast that comes too late": (
        "x[(long long)(a * b) + t] = 1; // here",
        3 * GIB,
        50_000,
        50_000,
    ),
    "a sum": ("int i = a + b; // here\n x[(long long)i + t] = 1;", 3 * GIB, GIB, GIB + 5),
    "a shift": ("int i = a << b; // here\n x[(long long)i + t] = 1;", 3 * GIB, 5, 29),
    "an unsigned product that stays inside": (
        "unsigned i = (unsigned)a * b + t; // here\n x[i] = 1;",
        5 * GIB,
        70_000,
        70_000,
    ),
    "a 64-bit offset kept in an int": (
        "long long wide = (long long)a * b + t; x[wide] = 2;\n int i = wide; x[i] = 1; // here",
        3 * GIB,
        50_000,
        50_000,
    ),
    "a product that is then divided": (
        "x[(t + 40000) * a / b] = 1; // here",
        50_000,
        70_000,
        70_000,
    ),
    "an unsigned product that is then divided": (
        "x[(t + 70000u) * a / b] = 1; // here",
        80_000,
        70_000,
        70_000,
    ),
    "a division by a constant": ("x[(t + a) * b / 70000] = 1; // here", 50_000, 40_000, 70_000),
    "a bit position": ("x[(t * 32 + a) * b >> 8] = 1; // here", 1 << 24, 10**8, 31),
    "a remainder": ("x[(t + 40000) * a % b] = 1; // here", 100_003, 70_001, 100_003),
    "an atomic": ("atomicAdd((int*)x + a * b, 1); // here", 64, 50_000, 50_000),
}


@pytest.mark.parametrize("name", WRAPS)
def test_a_wrapped_index_is_the_only_error_and_names_its_line(name):
    body, size, a, b = WRAPS[name]
    report = run(body, size, a=a, b=b)
    assert [kind for kind in kinds(report) if kind[1] == "error"] == [("integer-overflow", "error")]
    assert "// here" in blamed(report.findings[0])[0]


def test_the_message_gives_the_value_and_both_elements():
    (finding,) = run("x[a * b + t] = 1;", 3 * GIB, a=50_000, b=50_000).findings
    assert finding.locations[0].note == (
        "block 0, thread 0 computes 2,500,000,000, which wraps, and reaches "
        "x[-1794967296] instead of x[2500000000]"
    )
    assert "size_t" in finding.hint


DELIBERATE = {
    "a 64-bit product": ("x[(size_t)a * b + t] = 1;", 3 * GIB, 50_000, 50_000),
    "an unsigned index above 2**31": ("x[(unsigned)a * b + t] = 1;", 3 * GIB, 50_000, 50_000),
    "a wrap that cancels": (
        "x[(unsigned)a * b - (unsigned)a * (b - 1u) + t] = 1;",
        10**5,
        70_000,
        70_000,
    ),
    "a masked hash": ("x[t * 1024 + ((t + a) * 2654435761u & 1023)] = 1;", 1 << 15, 7, 0),
    "a Fibonacci hash": ("x[t * 1024 + ((t + a) * 2654435761u >> 22)] = 1;", GIB, 7, 0),
    "a hash with a small factor": ("x[t * 4096 + ((t + a) * 40503u >> 20)] = 1;", GIB, 150_000, 0),
    "a hash modulo a size": ("x[t * b + (t + a) * 40503u % b] = 1;", 1 << 20, 150_000, 1000),
    "a hash modulo a constant": ("x[t * 1000 + (t + a) * 40503u % 1000] = 1;", 1 << 20, 150_000, 0),
    "a quotient and a remainder": (
        "unsigned h = (t + a) * 40503u; x[t * b + h % b] = h / b;",
        1 << 20,
        150_000,
        1000,
    ),
    "a random number generator": (
        "unsigned s = t + a; for (int i = 0; i < 9; ++i) { s = s * 1664525u + 1013904223u; "
        "x[t * 512 + s / (0xffffffffu / b + 1)] = 1; }",
        GIB,
        3000,
        500,
    ),
    "a range reduction": ("x[t * b + __umulhi((t + a) * 2654435761u, b)] = 1;", 1 << 20, 7, 100),
    "a choice by a hash's sign": ("x[2 * t + ((int)((t + a) * 40503u) < 0)] = 1;", 64, 60_000, 0),
    "an unsigned bounds check": ("if ((unsigned)(t - a) < (unsigned)b) x[t - a] = 1;", 8, 4, 8),
    "a wrap in lanes that are masked off": ("if (t < b) x[t * (unsigned)a] = 1;", 8, GIB, 1),
    "a wrapped value that is only stored": ("((unsigned*)x)[t] = (t + a) * 40503u;", 128, 10**6, 0),
}


@pytest.mark.parametrize("unoptimized", [False, True])
@pytest.mark.parametrize("name", DELIBERATE)
def test_deliberate_or_harmless_wrapping_is_no_finding(name, unoptimized):
    body, size, a, b = DELIBERATE[name]
    report = run(body, size, a=a, b=b, unoptimized=unoptimized)
    assert [kind for kind in kinds(report) if kind[1] == "error"] == []


def test_an_out_of_bounds_access_behind_a_hash_stays_out_of_bounds():
    report = run("x[32 * t + (t + a) * 2654435761u % b] = 1;", 900, a=7, b=32)
    assert kinds(report)[0] == ("out-of-bounds", "error")


@pytest.mark.parametrize("wide", [False, True])
def test_triton_offsets_into_a_table_over_2_gib(reports, wide):
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def stamp(table, rows, WIDTH: tl.constexpr, WIDE: tl.constexpr):
        row = tl.load(rows + tl.program_id(0))
        if WIDE:
            row = row.to(tl.int64)
        tl.store(table + row * WIDTH + tl.arange(0, WIDTH), 7)

    table = torch.empty(2**21 + 8, 1024, dtype=torch.int8, device="cuda")
    stamp[(2,)](table, torch.tensor([0, 2**21 + 3], dtype=torch.int32, device="cuda"), 1024, wide)
    assert kinds(reports[-1]) == ([] if wide else [("integer-overflow", "error")])
    assert bool((table[2**21 + 3] == 7).all()) == wide


@pytest.mark.parametrize(("cast", "row"), [("int32", 2**21), ("uint32", 2**22), ("int64", 2**22)])
def test_a_numba_index_that_wraps_and_stays_inside_its_array(reports, cast, row):
    import numba
    from numba import cuda

    narrow = getattr(numba, cast)

    @cuda.jit
    def stamp(table, row, width):
        table[narrow(row * width + cuda.grid(1))] = 7

    stamp[1, 32](cuda.device_array((row + 8) * 1024, np.int8), row + 3, 1024)
    assert kinds(reports[-1]) == ([] if cast == "int64" else [("integer-overflow", "error")])
