# expect: misaligned
"""Takes any two unaligned slices to be unaligned by the same amount."""

import cupy as cp
import numpy as np

COPY_SOURCE = r"""
extern "C" __global__ void copy_slice(const float* x, float* out, int head, int fours, int n)
{
    int t = blockIdx.x * blockDim.x + threadIdx.x;

    // Past the head, both addresses are multiples of 16.
    if (t < fours) {
        reinterpret_cast<float4*>(out + head)[t] = reinterpret_cast<const float4*>(x + head)[t];
    }
    if (t < head) out[t] = x[t];

    int tail_start = head + 4 * fours;
    if (t < n - tail_start) out[tail_start + t] = x[tail_start + t];
}
"""
copy_slice_kernel = cp.RawKernel(COPY_SOURCE, "copy_slice")


def copy_float4(x, out):
    n, threads = x.size, 256
    can_align_both = (x.data.ptr % 16 == 0) == (out.data.ptr % 16 == 0)
    head = min(n, (-x.data.ptr % 16) // 4) if can_align_both else n
    fours = (n - head) // 4
    blocks = (max(head, fours, 1) + threads - 1) // threads  # any one block covers the tail
    copy_slice_kernel((blocks,), (threads,), (x, out, np.int32(head), np.int32(fours), np.int32(n)))
