# expect: over-budget
# says: split a warp
# numbers: right
"""x runs down a column, but a block is only 16 threads wide, so each warp spans two columns."""

from numba import cuda, float32


@cuda.jit
def coast_kernel(speeds, steps, out):
    row, col = cuda.grid(2)
    if row < out.shape[0] and col < out.shape[1]:
        speed = speeds[row, col]
        for _ in range(steps[col]):
            speed -= float32(0.01) * speed * speed
        out[row, col] = speed


def coast(speeds, steps, out):
    rows, cols = out.shape
    coast_kernel[((rows + 15) // 16, (cols + 15) // 16), (16, 16)](speeds, steps, out)
