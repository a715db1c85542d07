"""`wmma`'s loads and stores are checked and counted like any others."""

import csv

import numpy as np
import pytest
from support.gpu_suites import matrices, records
from support.kernels import blamed, emulate, fresh, from_cuda, from_ptx

SOURCE = """#include <mma.h>
using namespace nvcuda::wmma;
__global__ void k(const half* in, float* out, int pitch, int rows, int lanes, int wait) {
    __shared__ __align__(32) half tile[16 * 72];
    int t = threadIdx.x;
    for (int n = t; n < rows * 16; n += blockDim.x) tile[n / 16 * pitch + n % 16] = in[n % 16];
    if (wait) __syncthreads();
    if (t >= lanes) return;
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, row_major> b;
    fragment<accumulator, 16, 16, 16, float> c;
    fill_fragment(c, 0);
    load_matrix_sync(a, tile, pitch);
    load_matrix_sync(b, in, 16);
    mma_sync(c, a, b, c);
    store_matrix_sync(out, c, 16, mem_row_major);
}"""


def run(*, size=256, threads=32, pitch=24, rows=16, lanes=32, wait=1):
    values, out = (np.arange(size) % 7).astype(np.float16), fresh(256)
    report = emulate(from_cuda(SOURCE), 1, threads, values, out, pitch, rows, lanes, wait)
    errors = [finding for finding in report.findings if finding.severity == "error"]
    return report, errors, out


def test_a_product_of_tiles_and_its_counts():
    report, errors, out = run()
    b = np.arange(256).reshape(16, 16) % 7
    assert errors == [] and (out.reshape(16, 16) == b[0] @ b).all()
    assert (report.counters["mma"], report.counters["tensor_flops"]) == (1, 2 * 16**3)
    assert report.counters["global_store_sectors"] == 256 * 4 // 32
    assert report.counters["global_store_requests_8B"] == 4


@pytest.mark.parametrize(("pitch", "ways"), [(16, 2), (24, 1), (64, 8), (72, 1)])
def test_padding_a_tile_removes_its_bank_conflicts(pitch, ways):
    assert run(pitch=pitch)[0].counters["shared_load_wavefronts"] == 4 * ways


@pytest.mark.parametrize(
    ("change", "kind", "line"),
    [
        ({"size": 240}, "out-of-bounds", "load_matrix_sync(b, in, 16);"),
        ({"pitch": 20}, "misaligned", "load_matrix_sync(a, tile, pitch);"),
        ({"rows": 15}, "uninitialized-read", "load_matrix_sync(a, tile, pitch);"),
        ({"threads": 64, "wait": 0}, "race", "load_matrix_sync(a, tile, pitch);"),
        ({"lanes": 16}, "divergent-barrier", "load_matrix_sync(a, tile, pitch);"),
    ],
)
def test_a_mistake_is_found_at_the_tile_that_it_taints(change, kind, line):
    (finding,) = run(**change)[1]
    assert finding.kind == kind and line in blamed(finding)


def test_the_traffic_is_what_nsight_compute_counted():
    """Its `l1tex__data_pipe_lsu_wavefronts_mem_shared` and `l1tex__t_sectors_pipe_lsu_mem_global`
    metrics for loads and stores, for these same kernels on an H200.
    """
    rows = list(csv.DictReader((records.FOLDER / "tile_traffic.csv").read_text().splitlines()))
    assert len(rows) == 48
    for row in rows:
        name = row.pop("instruction")
        ptx = matrices.transfer_ptx(name, 32)[1]
        ptx = ptx.replace("ld.b", "ld.global.b").replace("st.b", "st.global.b")
        if ".shared" in name:
            tile = ".shared .align 32 .b8 s[8192]; mov.u64 matrix, s;"
            ptx = ptx.replace(".reg .b32 warp;", f"{tile} .reg .b32 warp;")
        arrays = np.zeros(8192, np.uint8), np.zeros(4096, np.uint8)
        counters = emulate(from_ptx(ptx), 1, 64, *arrays).counters
        assert {key: str(counters[key]) for key in row} == row, name


def test_a_warp_needs_no_barrier_to_load_its_own_tile():
    assert run(wait=0)[1] == []
