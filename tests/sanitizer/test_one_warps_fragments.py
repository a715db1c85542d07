"""What is said and drawn of a warp that loads fragments with inline PTX."""

import cupy as cp
import numpy as np
import pytest
from support.kernels import emulate

from gpulearn.report.figures.threads import threads_of

pytestmark = pytest.mark.emulator

LDMATRIX = """__global__ void k(unsigned* out) {
    __shared__ __align__(16) short tile[32][64];
    for (int i = threadIdx.x; i < 1024; i += 32) ((int*)tile)[i] = i;
    __syncthreads();
    unsigned r[4], row = __cvta_generic_to_shared(tile[threadIdx.x]);
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 "
                 "{%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row));
    out[threadIdx.x] = r[0] + r[1] + r[2] + r[3];
}"""
SQUARES = """__global__ void k(float* out) {
    for (int i = 0; i < 8; ++i) out[i * 32 + threadIdx.x] = 1;
}"""


def test_inline_ptx_is_found_at_its_first_line_and_wide_rows_get_wide_padding():
    (finding,) = emulate(LDMATRIX, 1, 32, np.zeros(32, np.uint32)).findings
    assert finding.kind == "bank-conflict" and "Pad each row by 16 bytes" in finding.hint
    assert [at.line for at in finding.locations] == [6]


def test_a_conflict_inside_one_struct_is_given_in_bytes(reports):
    declared = "struct Tile { short rows[32][64]; }; __shared__ __align__(16) Tile tile[2];"
    source = LDMATRIX.replace("__shared__ __align__(16) short tile[32][64];", declared)
    source = source.replace("tile[threadIdx.x]", "tile[0].rows[threadIdx.x]")
    cp.RawKernel(f'extern "C" {source}', "k")((1,), (32,), (cp.zeros(32, cp.uint32),))
    (finding,) = reports[0].findings
    assert "128 bytes apart in tile[0]" in finding.locations[0].note and "16 bytes" in finding.hint


def test_padding_is_not_advised_for_a_conflict_within_one_row():
    source = """__global__ void k(float* out) {
        __shared__ float tile[2][256];
        for (int i = threadIdx.x; i < 512; i += 32) tile[i / 256][i % 256] = i;
        __syncthreads();
        float total = 0;
        #pragma unroll 1  // or ptxas would merge the loads
        for (int i = 0; i < 8; ++i) total += tile[1][threadIdx.x * 8 + i];
        out[threadIdx.x] = total;
    }"""
    (finding,) = emulate(source, 1, 32, np.zeros(32, np.float32)).findings
    assert "in one row" in finding.hint and "Pad" not in finding.hint


def test_a_lone_warps_small_table_is_drawn_in_full():
    svg = threads_of(emulate(SQUARES, 1, 32, np.zeros((16, 16), np.float32), trace=True)).svg
    assert svg.count(">31<") == 8 and "close-up" not in svg
