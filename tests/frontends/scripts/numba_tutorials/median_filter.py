import numpy as np
from numba import cuda, float32

WEIGHTS = np.array([[1, 2, 1], [2, 4, 2], [1, 2, 1]], np.float32) / 16


@cuda.jit(fastmath=True)
def filters(image, blurred, median):
    weights = cuda.const.array_like(WEIGHTS)
    window = cuda.local.array(9, float32)
    col, row = cuda.grid(2)
    if row >= blurred.shape[0] or col >= blurred.shape[1]:
        return
    total = float32(0)
    for n in range(9):
        value = image[row + n // 3, col + n % 3]
        total += weights[n // 3, n % 3] * value
        place = n
        while place > 0 and window[place - 1] > value:
            window[place] = window[place - 1]
            place -= 1
        window[place] = value
    blurred[row, col], median[row, col] = total, window[4]


image = np.random.default_rng(0).random((30, 45), np.float32)
blurred, median = (cuda.device_array((28, 43), np.float32) for _ in range(2))
filters[(2, 4), (32, 8)](cuda.to_device(image), blurred, median)
windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3))
np.testing.assert_allclose(blurred.copy_to_host(), (windows * WEIGHTS).sum((2, 3)), rtol=1e-5)
assert (median.copy_to_host() == np.median(windows, (2, 3))).all()
