# expect: float64
"""Fall time of a thrown ball on float32 data. Bare Python float constants turn
the arithmetic and the square root into double precision."""

import math
import sys

import numpy as np
from numba import cuda, float32


@cuda.jit
def fall_time(speed, height, seconds):
    i = cuda.grid(1)
    if i < seconds.size:
        v = speed[i]
        under_root = v * v + 19.62 * height[i]  # <- here
        impact = math.sqrt(under_root)  # <- here
        seconds[i] = (v + impact) / 9.81  # <- here


@cuda.jit
def fall_time_fixed(speed, height, seconds):
    i = cuda.grid(1)
    if i < seconds.size:
        v = speed[i]
        under_root = v * v + float32(19.62) * height[i]
        impact = math.sqrt(under_root)
        seconds[i] = (v + impact) / float32(9.81)


def main():
    rng = np.random.default_rng(9)
    n = 3001
    speed = rng.uniform(0, 20, n).astype(np.float32)
    height = rng.uniform(1, 50, n).astype(np.float32)
    d_seconds = cuda.device_array(n, dtype=np.float32)

    kernel = fall_time_fixed if "--fixed" in sys.argv else fall_time
    kernel[math.ceil(n / 128), 128](cuda.to_device(speed), cuda.to_device(height), d_seconds)

    expected = (speed + np.sqrt(speed**2 + 19.62 * height)) / 9.81
    if not np.allclose(d_seconds.copy_to_host(), expected, rtol=1e-5):
        sys.exit("times differ from NumPy")
    print("ok")


if __name__ == "__main__":
    main()
