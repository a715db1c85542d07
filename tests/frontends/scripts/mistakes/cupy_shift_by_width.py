# expect: undefined-behavior
"""Drops the finished slots from a 32-bit set. A full set is shifted by 32, undefined in C++."""

import sys

import cupy as cp
import numpy as np

SOURCE = r"""
extern "C" __global__ void retire(unsigned* sets)
{
    unsigned bits = sets[threadIdx.x];
    int run = __clz(__brev(~bits));
#ifdef FIXED
    sets[threadIdx.x] = run < 32 ? bits >> run : 0u;
#else
    sets[threadIdx.x] = bits >> run;  // <- here
#endif
}
"""
sets = cp.asarray(np.array([0b1011, 0xFFFFFFFF, 0b100], np.uint32))
cp.RawKernel(SOURCE, "retire", options=("-DFIXED",) if "--fixed" in sys.argv else ())(
    (1,), (3,), (sets,)
)
if sets.get().tolist() != [2, 0, 4]:
    sys.exit("wrong sets")
print("ok")
