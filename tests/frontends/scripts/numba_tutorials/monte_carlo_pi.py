import numpy as np
from numba import cuda
from numba.cuda.random import (
    create_xoroshiro128p_states,
    xoroshiro128p_normal_float32,
    xoroshiro128p_uniform_float32,
)


@cuda.jit
def throw_darts(states, darts, hits, noise):
    me = cuda.grid(1)
    inside = 0
    for _ in range(darts):
        x = xoroshiro128p_uniform_float32(states, me)
        y = xoroshiro128p_uniform_float32(states, me)
        if x**2 + y**2 <= 1.0:
            inside += 1
    hits[me] = inside
    noise[me] = xoroshiro128p_normal_float32(states, me)


blocks, threads, darts = 8, 64, 200
states = create_xoroshiro128p_states(blocks * threads, seed=7)
hits = np.zeros(blocks * threads, np.int32)
noise = np.zeros(blocks * threads, np.float32)
throw_darts[blocks, threads](states, darts, hits, noise)
assert abs(4 * hits.mean() / darts - np.pi) < 0.03
assert abs(noise.std() - 1) < 0.15
