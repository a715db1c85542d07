"""A sample of blocks finds what holds for the whole launch, and claims nothing else."""

import numpy as np
import pytest
from support.kernels import from_cuda

from gpulearn.emulator import memory as emulator_memory
from gpulearn.emulator.launch import Launch
from gpulearn.emulator.memory import GlobalMemory
from gpulearn.emulator.sampling import choose_blocks
from gpulearn.sanitizer.sampling import run_sample

PERIOD = 3 * 65536
VALUES = np.random.default_rng(0).integers(0, 100, PERIOD, np.uint8)


def sample(body, grid, n, *, declarations=""):
    """`x` is an input of `n` bytes, and `y` is an output of as many."""
    source = f"""typedef long long i64;
    __global__ void k(const unsigned char* x, unsigned char* y, i64 n) {{
        i64 t = (i64)blockIdx.x * blockDim.x + threadIdx.x, threads = (i64)gridDim.x * blockDim.x;
        {body}
    }}"""
    memory = GlobalMemory()
    x = memory.adopt(emulator_memory.repeated(np.tile(VALUES, 16), n, writable=False))
    y = memory.adopt(emulator_memory.blank(n))
    arguments = tuple(np.int64(value).tobytes() for value in (x.address, y.address, n))
    grid = grid if isinstance(grid, tuple) else (grid, 1, 1)
    launch = Launch(from_cuda(source), grid, (64, 1, 1), arguments)
    report = run_sample(launch, memory, {x.slot}, 12, 50_000_000)
    stored = np.concatenate([[], *(starts for starts, _ in report.stores.get(y.slot, []))])
    return report, stored.astype(np.int64), y.data


def kinds(report):
    return [finding.kind for finding in report.findings]


def test_the_sample_has_every_corner_and_is_always_the_same():
    blocks = choose_blocks((1000, 50, 3), 16)
    assert {0, 999, 49_000, 49_999, 100_000, 149_998, 149_999} <= set(blocks)
    assert len(blocks) == 16
    assert blocks == choose_blocks((1000, 50, 3), 16)


def test_the_last_block_of_a_huge_grid_computes_the_last_elements():
    n = 5 * 2**30 + 3
    report, stored, y = sample("if (t < n) y[t] = x[t] + 1;", -(-n // 64), n)
    assert (kinds(report), report.obstacle, stored.max()) == ([], "", n - 1)
    assert (y[stored] == VALUES[stored % PERIOD] + 1).all()
    assert set(report.most_read.values()) == {64}


def test_a_finding_names_the_block_by_its_place_in_the_grid():
    report, _, _ = sample("y[t] = 1;", 10**7, 64 * 10**7 - 1)
    assert "block 9999999, thread 63" in report.findings[0].locations[0].note


def test_launch_limits_are_checked_in_full():
    assert kinds(sample("y[0] = 1;", (1, 65_536, 1), 2**20)[0]) == ["bad-launch"]


@pytest.mark.parametrize(
    "loop",
    [
        "for (i64 i = t; i < n; i += threads)",
        "for (i64 i = n - 1 - t; i >= 0; i -= threads)",
        "for (i64 k = 0, i = t; k < (n - t + threads - 1) / threads; ++k, i += threads)",
    ],
)
def test_a_grid_stride_loop_skips_to_its_last_iterations(loop):
    n = 3 * 2**30 + 77
    report, stored, y = sample(loop + " y[i] = x[i] + 1;", 5, n)
    assert (kinds(report), report.obstacle, report.most_read) == ([], "", None)
    assert (0 if "n - 1" in loop else n - 1) in stored
    assert (y[stored] == VALUES[stored % PERIOD] + 1).all()


@pytest.mark.parametrize(
    "body",
    [
        "for (int i = t; i < n; i += threads) y[i] = x[i];",
        "for (int row = blockIdx.x; row < n / 1024; row += gridDim.x) y[row * 1024] = x[t];",
    ],
)
def test_an_overflow_late_in_a_long_loop_is_found(body):
    assert set(kinds(sample(body, 5, 3 * 2**30)[0])) == {"integer-overflow"}


UNKNOWABLE = {
    "a sum over skipped iterations": (
        "int s = 0; for (i64 i = t; i < n; i += threads) s += x[i]; y[t] = s;"
    ),
    "a sum in shared memory": (
        "__shared__ int s; s = 0; __syncthreads(); "
        "for (i64 i = t; i < n; i += threads) atomicAdd(&s, x[i]); __syncthreads(); y[t] = s;"
    ),
    "a row and a column with a carry": (
        "int c = t, r = 0; for (i64 i = t; i < n; i += threads) { y[r * 1000ll + c] = 1; "
        "c += threads; if (c >= 1000) { c -= 1000; ++r; } }"
    ),
    "a step that grows": "i64 j = 0; for (i64 i = 0; i < 50000; ++i) { j += i; y[j] = 1; }",
    "a search that the data ends": (
        "for (i64 i = t; i < 4 * n; i += threads) { if (x[i] == 99 && i > n / 2) break; }"
        "y[t] = 1; atomicAdd((int*)y + 999, 1);"
    ),
    "an index that another block wrote": "y[y[n - 1 - t] - 1ll] = 1;",
    "a wait for another block": "while (!((volatile unsigned char*)y)[n / 2]); y[t] = 1;",
    "a queue of work": "i64 i; while ((i = atomicAdd((unsigned*)y, 1)) < 9) y[4 + i] = x[i];",
    "a store that another block's atomic may change": "y[t + 4] = 1; atomicAdd((int*)y + x[t], 1);",
}


@pytest.mark.parametrize("name", UNKNOWABLE)
def test_what_a_sample_cannot_know_is_neither_a_finding_nor_a_result(name):
    report, stored, _ = sample(UNKNOWABLE[name], 5, 3 * 2**30)
    assert (kinds(report), stored.size) == ([], 0)
