from gpulearn.grading.spec import (
    Benchmark,
    Case,
    Exercise,
    Sampled,
    Slip,
    Tolerance,
    at_least,
    normal,
    output,
    within,
)


def matrices(m, k, n):
    a, b = normal(m, k, dtype="float16"), normal(k, n, dtype="float16")
    return Case(a=a, b=b, out=output(m, n, dtype="float16"))


def whole_rounds(a, b):
    end = len(b) // 32 * 32
    return a[:, :end] @ b[:end]


EXERCISE = Exercise(
    entry="hgemm",
    dtype="float16",
    # Rows of a multiple of 8 take the fast path. The last two use each stage more than once.
    cases=[
        matrices(70, 72, 88),
        matrices(1, 1, 1),
        matrices(131, 37, 13),
        matrices(5, 168, 264),
        matrices(256, 384, 256),
    ],
    extra_cases=[
        matrices(9, 8, 8),  # fewer tiles of K than there are stages
        matrices(9, 8, 13),
        matrices(9, 13, 8),
        matrices(9, 8, 8).sliced(a=1, b=4, out=2),
    ],
    sampled=[Sampled(matrices(999_999, 8, 1072), rows=["a"]), Sampled(matrices(1073, 8, 999_992))],
    expected=lambda a, b: a @ b,
    tolerance=Tolerance(relative=1e-3, absolute=1e-3),
    if_wrong=(
        "Check the fragments of b first: they need ldmatrix_turned, and its four registers are "
        "two fragments, side by side. Then check that each round reads the stage that was filled "
        "for it."
    ),
    if_found={
        "race": (
            "A stage may be read only after every thread has waited for its copies, and a barrier "
            "has followed. At each wait, STAGES - 2 groups may remain, if every round commits one. "
            "A stage may be filled again only after a barrier that follows its last read."
        ),
        "out-of-bounds": (
            "In stages, check each index against Stage, and that stage_bytes in the Python is "
            "still its size. In local memory, remember that each ldmatrix fills four registers. "
            "In a, b or out, check the rows and cols that you hand to copy_eight and store_pair. "
            "And `Stage it = stages[i]` is a copy, outside shared memory: write `Stage& it`."
        ),
    },
    slips=[Slip(whole_rounds, "The last, short round of K was left out. Round the count up.")],
    budgets=[
        at_least(1, "tensor_flops", "Only mma reaches the Tensor Cores."),
        within(
            2.7,
            "global_load_sectors",
            "Copy each tile into shared memory once, for all the warps, with neighbouring threads "
            "on neighbouring pieces of a row.",
        ),
        within(
            3,
            "shared_load_requests",
            "Load whole fragments with ldmatrix, once for each slice, and use each in several mma.",
        ),
        within(
            2,
            "shared_load_wavefronts",
            "The eight rows of a square must lie in different banks. Pad or swizzle both tiles, "
            "and use each fragment in several mma.",
        ),
        at_least(
            0.5,
            "mma_during_copies",
            "Ask for a later round with cp.async before you multiply this one, and do not wait for "
            "it until it is needed. wait<0>() waits for everything that has been committed.",
        ),
    ],
    benchmark=Benchmark(
        matrices(4096, 4096, 4096),
        library_name="cuBLAS, float16",
        library=lambda a, b, out: a @ b,
        flops=2 * 4096**3,
        tolerance=Tolerance(relative=1e-3, absolute=1e-2),  # rounding grows with K
    ),
)
