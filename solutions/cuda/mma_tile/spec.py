import numpy as np

from gpulearn.grading.spec import (
    Benchmark,
    Case,
    Exercise,
    Sampled,
    Slip,
    Tolerance,
    at_least,
    at_most,
    normal,
    output,
    within,
)


def matrices(m, k, n):
    a, b = normal(m, k, dtype="float16"), normal(k, n, dtype="float16")
    return Case(a=a, b=b, out=output(m, n, dtype="float16"))


def whole_slices(a, b):
    end = len(b) // 16 * 16
    return a[:, :end] @ b[:end]


def squares_across_first(a, b):
    (m, k), n = a.shape, b.shape[1]
    a, b = np.pad(a, ((0, -m % 16), (0, -k % 16))), np.pad(b, ((0, -k % 16), (0, 0)))
    squares = a.reshape(len(a) // 16, 2, 8, -1, 2, 8)
    return (squares.swapaxes(1, 4).reshape(a.shape) @ b)[:m, :n]


EXERCISE = Exercise(
    entry="mma_tile",
    dtype="float16",
    cases=[
        matrices(21, 37, 11),
        matrices(1, 1, 1),
        matrices(3, 530, 7),
        matrices(70, 5, 42),
        matrices(64, 128, 64),
    ],
    extra_cases=[
        matrices(21, 32, 11),
        matrices(16, 38, 8),
        matrices(16, 32, 8).sliced(a=1, b=1, out=1),
    ],
    sampled=[Sampled(matrices(999_999, 5, 1073), rows=["a"]), Sampled(matrices(1073, 5, 999_999))],
    expected=lambda a, b: a @ b,
    tolerance=Tolerance(relative=1e-3, absolute=1e-3),
    if_wrong=(
        "Work out lane 6 by hand. It holds a[1, 4] and a[1, 5] in its first register, b[4, 1] and "
        "b[5, 1] in the first of the other fragment, and gets out[1, 4] and out[1, 5]. Beyond the "
        "end of K, it must hold zeros."
    ),
    slips=[
        Slip(whole_slices, "The last, short slice of K was left out. Fill it up with zeros."),
        Slip(
            squares_across_first,
            "The second and third registers of A have changed places. Its squares go down first, "
            "and then across.",
        ),
        Slip(
            lambda a, b: a @ b.reshape(b.T.shape).T,
            "`b` was read as the lesson's `w`, which is N × K. But it is K × N, so a lane's pair "
            "comes from two rows: b[k * N + col] and b[(k + 1) * N + col].",
        ),
    ],
    if_found={
        "divergent-barrier": (
            "Every lane must reach the mma, since it holds numbers that the others need. Guard "
            "each load and each store instead, and let a lane with nothing to load bring zeros."
        )
    },
    budgets=[
        at_least(1, "tensor_flops", "Only mma reaches the Tensor Cores. Gather fragments for it."),
        within(2, "mma", "One mma does a slice of 16 for a whole tile of 16 × 8 results."),
        at_most(
            2 * 64 * 64 * 128 // 4,
            "flops_f32",
            "Leave the products and their sums to mma, which adds to what is in `d` already.",
        ),
    ],
    benchmark=Benchmark(
        matrices(2048, 2048, 2048),
        library_name="cuBLAS, float16",
        library=lambda a, b, out: a @ b,
        flops=2 * 2048**3,
        tolerance=Tolerance(relative=1e-3, absolute=1e-2),  # rounding grows with K
    ),
)
