import numpy as np
from numba import cuda


@cuda.jit(device=True)
def lock(mutex):
    while cuda.atomic.compare_and_swap(mutex, 0, 1) != 0:
        pass
    cuda.threadfence()


@cuda.jit(device=True)
def unlock(mutex):
    cuda.threadfence()
    cuda.atomic.exch(mutex, 0, 0)


@cuda.jit
def count(total, mutex):
    lock(mutex)
    total[0] += 1
    unlock(mutex)


total, mutex = cuda.to_device(np.zeros(1)), cuda.to_device(np.zeros(1, np.int32))
count[3, 16](total, mutex)
assert total[0] == 48
