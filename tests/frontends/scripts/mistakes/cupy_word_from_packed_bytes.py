# expect: misaligned
"""Pull the 32-bit id out of each packed 7-byte record.
The byte pointer is cast to unsigned int*, though most records do not start on a 4-byte boundary."""

import sys

import cupy as cp
import numpy as np

FAULTY = r"""
#define RECORD 7
extern "C" __global__ void read_ids(const unsigned char* packed, unsigned int* ids, int count)
{
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r < count) {
        const unsigned int* field = (const unsigned int*)(packed + r * RECORD);  // <- here
        ids[r] = *field;  // <- here
    }
}
"""

FIXED = r"""
#define RECORD 7
extern "C" __global__ void read_ids(const unsigned char* packed, unsigned int* ids, int count)
{
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r < count) {
        const unsigned char* field = packed + r * RECORD;
        unsigned int id = 0;
        for (int b = 0; b < 4; b++) {
            id |= (unsigned int)field[b] << (8 * b);
        }
        ids[r] = id;
    }
}
"""

count = 500
records = np.random.default_rng(4).integers(0, 256, (count, 7), dtype=np.uint8)
packed = cp.asarray(records.ravel())
ids = cp.zeros(count, dtype=cp.uint32)

read_ids = cp.RawKernel(FIXED if "--fixed" in sys.argv else FAULTY, "read_ids")
read_ids(((count + 63) // 64,), (64,), (packed, ids, np.int32(count)))

expected = records[:, :4].copy().view("<u4").ravel()
if not np.array_equal(ids.get(), expected):
    sys.exit("wrong ids")
print("ok")
