"""Cooperative launches through the libraries, which behave alike on the emulator and on a GPU."""

import cupy as cp
import numpy as np
import pytest
from numba import cuda

COUNT = """#include <cooperative_groups.h>
extern "C" __global__ void count(int* total, int* seen) {
    if (!threadIdx.x) atomicAdd(total, 1);
    cooperative_groups::this_grid().sync();
    if (!threadIdx.x) seen[blockIdx.x] = *total;
}"""


def test_cupy_shrinks_a_grid_that_cannot_be_resident():
    total, seen = cp.zeros(1, cp.int32), cp.zeros(1000, cp.int32)
    kernel = cp.RawKernel(COUNT, "count", enable_cooperative_groups=True)
    with pytest.warns(UserWarning, match="The grid size will be reduced from 1000"):
        kernel((1000,), (1024,), (total, seen))
    blocks = 2 * cp.cuda.Device().attributes["MultiProcessorCount"]
    assert seen.get().tolist() == [blocks] * blocks + [0] * (1000 - blocks)


@pytest.mark.emulator
def test_numba_syncs_a_grid_at_each_launch_and_knows_its_largest_size(reports):
    @cuda.jit
    def reverse(x):
        value = x[x.size - 1 - cuda.grid(1)]
        cuda.cg.this_grid().sync()
        x[cuda.grid(1)] = value + 1

    for blocks in (3, 5):
        x = np.arange(blocks * 64)
        reverse[blocks, 64](x)
        assert x.tolist() == list(range(blocks * 64, 0, -1))
    assert [finding for report in reports for finding in report.findings] == []
    (compiled,) = reverse.overloads.values()
    most = compiled.max_cooperative_grid_blocks(256)
    with pytest.raises(Exception, match=f"over the {most} that"):
        reverse[most + 1, 256](np.arange((most + 1) * 256))
