import numpy as np
from numba import cuda


@cuda.reduce
def total(a, b):
    return a + b


@cuda.jit
def total_by_warps(values, out):
    mine = 0.0
    for i in range(cuda.grid(1), values.size, cuda.gridsize(1)):
        mine += values[i]
    offset = cuda.warpsize // 2
    while offset:
        mine += cuda.shfl_down_sync(0xFFFFFFFF, mine, offset)
        offset //= 2
    if cuda.laneid == 0:
        cuda.atomic.add(out, 0, mine)


values = np.arange(20_001, dtype=np.float64)
assert total(values) == values.sum()
assert total(cuda.to_device(values[:77]), init=5) == values[:77].sum() + 5
assert cuda.reduce(lambda a, b: max(a, b))(values[:1000]) == 999
out = cuda.to_device(np.zeros(1))
total_by_warps[4, 128](cuda.to_device(values), out)
assert out[0] == values.sum()
