# expect: out-of-bounds
"""Mirror each row of a 16-bit image and scale it to float, through dynamic shared memory.
shared_mem is worked out from the 2-byte input type, but the kernel keeps 4-byte floats there."""

import sys

import cupy as cp
import numpy as np

mirror = cp.RawKernel(
    r"""
extern "C" __global__ void mirror(const unsigned short* raw, float* out, int width)
{
    extern __shared__ float line[];
    int x = threadIdx.x;
    int start = blockIdx.x * width;
    if (x < width) line[x] = raw[start + x] / 65535.0f;  // <- here
    __syncthreads();
    if (x < width) out[start + x] = line[width - 1 - x];  // <- here
}
""",
    "mirror",
)

height, width = 21, 120
image = np.random.default_rng(10).integers(0, 65536, (height, width), dtype=np.uint16)
raw = cp.asarray(image)
out = cp.zeros((height, width), dtype=cp.float32)
args = (raw, out, np.int32(width))

if "--fixed" in sys.argv:
    mirror((height,), (128,), args, shared_mem=width * out.dtype.itemsize)
else:
    mirror((height,), (128,), args, shared_mem=width * raw.dtype.itemsize)  # <- here

if not np.allclose(out.get(), image[:, ::-1] / 65535, atol=1e-6):
    sys.exit("wrong image")
print("ok")
