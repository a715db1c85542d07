import numpy as np
from numba import cuda

assert cuda.is_available() and cuda.detect()
cuda.select_device(0)
with cuda.gpus[0]:
    gpu = cuda.get_current_device()
    print(gpu.name, gpu.compute_capability, gpu.uuid, cuda.cudadrv.driver.get_version())
    for name in ("MULTIPROCESSOR_COUNT", "CLOCK_RATE", "TOTAL_CONSTANT_MEMORY", "MAX_GRID_DIM_X"):
        assert getattr(gpu, name) > 0
    free, total = cuda.current_context().get_memory_info()
    assert 0 < free <= total
assert cuda.gpus.current.id == 0


@cuda.jit("void(float32[::1])")
def reverse(x):
    tile = cuda.shared.array(128, np.float32)
    tile[cuda.threadIdx.x] = x[cuda.threadIdx.x]
    cuda.syncthreads()
    x[cuda.threadIdx.x] = tile[127 - cuda.threadIdx.x]


assert 0 < reverse.get_regs_per_thread() <= 32
assert (reverse.get_shared_mem_per_block(), reverse.get_local_mem_per_thread()) == (512, 0)
assert reverse.get_max_threads_per_block() == 1024
resident = next(iter(reverse.overloads.values())).max_cooperative_grid_blocks(128)
assert resident * 128 == gpu.MULTIPROCESSOR_COUNT * gpu.MAX_THREADS_PER_MULTIPROCESSOR
x = np.arange(128, dtype=np.float32)
with cuda.profiling():
    reverse[1, 128](x)
assert x[0] == 127
cuda.close()
assert cuda.to_device(x).copy_to_host()[0] == 127
