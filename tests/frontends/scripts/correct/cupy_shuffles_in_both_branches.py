"""Legal since sm_70: the lanes of one mask meet at shuffles on different lines."""

import sys

import cupy as cp

SOURCE = r"""
extern "C" __global__ void exchange(int* odd, int* even)
{
    int t = threadIdx.x;
    if (t % 2) odd[t] = __shfl_sync(~0u, t * 3, 0);
    else even[t] = __shfl_sync(~0u, t + 7, 1);
}
"""

kernel = cp.RawKernel(
    SOURCE, "exchange", options=("-std=c++17",) + ("-DFIXED",) * ("--fixed" in sys.argv)
)
odd, even = cp.zeros(32, cp.int32), cp.zeros(32, cp.int32)
kernel((1,), (32,), (odd, even))
if not ((odd.get()[1::2] == 7).all() and (even.get()[::2] == 3).all()):
    sys.exit("wrong values")
print("ok")
