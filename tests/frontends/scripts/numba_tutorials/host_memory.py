import numpy as np
from numba import cuda


@cuda.jit
def increment(x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] += 1


for make in (cuda.managed_array, cuda.mapped_array):
    shared = make(100, np.int32)
    shared[:] = np.arange(100)
    increment.forall(100)(shared)
    cuda.synchronize()
    assert shared.tolist() == list(range(1, 101))

ordinary = np.zeros(50)
with cuda.mapped(ordinary) as view:
    increment[1, 64](view)
    cuda.synchronize()
assert (ordinary == 1).all()
