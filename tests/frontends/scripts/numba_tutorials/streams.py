import numpy as np
from numba import cuda


@cuda.jit
def square(x):
    i = cuda.grid(1)
    if i < len(x):
        x[i] *= x[i]


data = np.arange(4000, dtype=np.float32)
result = cuda.pinned_array_like(data)
streams = [cuda.stream() for _ in range(4)]
start, end = cuda.event(), cuda.event()
start.record()
with cuda.defer_cleanup(), cuda.pinned(data):
    for number, stream in enumerate(streams):
        part = slice(1000 * number, 1000 * number + 1000)
        with stream.auto_synchronize():
            chunk = cuda.to_device(data[part], stream=stream)
            square[4, 256, stream](chunk)
            chunk.copy_to_host(result[part], stream=stream)
end.record(streams[-1])
end.synchronize()
assert end.query() and cuda.event_elapsed_time(start, end) >= 0
assert (result == data**2).all()
