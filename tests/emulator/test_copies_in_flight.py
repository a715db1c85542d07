"""`mma_during_copies` tells a pipeline from copies that are waited for at once."""

import numpy as np
import pytest
from support.kernels import emulate

pytestmark = pytest.mark.emulator

KERNEL = """
#define MMA asm volatile("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 " \\
                         "{%0, %1}, {%2, %2}, {%2}, {%0, %1};" : "+r"(c), "+r"(d) : "r"(0))
__global__ void k(int* x, int copying_blocks) {
    __shared__ int landed;
    int c = 0, d = 0;
    MMA;
    if (threadIdx.x == 0 && blockIdx.x < copying_blocks)
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
                     :: "r"((unsigned)__cvta_generic_to_shared(&landed)), "l"(x));
    __syncthreads();
    MMA; MMA;
    asm volatile("cp.async.wait_all;");
    __syncthreads();
    MMA;
    x[1 + blockIdx.x * 64 + threadIdx.x] = c + d;
}"""


@pytest.mark.parametrize("copying_blocks", [0, 1, 3])
def test_every_warp_of_a_block_counts_until_its_copies_are_waited_for(copying_blocks):
    counters = emulate(KERNEL, 3, 64, np.zeros(193, np.int32), copying_blocks).counters
    assert (counters["mma"], counters["mma_during_copies"]) == (24, 4 * copying_blocks)
