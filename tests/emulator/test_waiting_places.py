"""Lanes that stand at different copies of an unrolled line are shown once for that line."""

import numpy as np
from support.kernels import emulate

UNROLLED = """__global__ void k(unsigned* out) {
    #pragma unroll
    for (int b = 0; b < 4; b++)
        if (threadIdx.x %% 8 == b) out[b + 4 * threadIdx.x] = __ballot_sync(~0u, out[127 - b] == 0);
    %s
}"""


def run(ending):
    (finding,) = emulate(UNROLLED % ending, 1, 24, np.zeros(128, np.uint32)).findings
    assert finding.kind == "divergent-barrier"
    assert len({place.line for place in finding.locations}) == len(finding.locations)
    return finding


def test_a_warp_that_cannot_go_on_is_shown_once_for_each_line():
    assert run("__syncthreads();").severity == "error"


def test_lanes_that_meet_from_different_iterations_get_advice():
    finding = run("")
    assert finding.severity == "advice" and "different loop iterations" in finding.message
