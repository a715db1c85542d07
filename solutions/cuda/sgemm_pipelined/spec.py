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
    return Case(a=normal(m, k), b=normal(k, n), out=output(m, n))


def without_last_round(step):
    def gives(a, b):
        stop = (len(b) - 1) // step * step
        return a[:, :stop] @ b[:stop]

    return Slip(
        gives,
        "The last round is missing. Loading runs one round ahead, so the loop must go on for one "
        "round after the last load.",
    )


EXERCISE = Exercise(
    entry="sgemm_pipelined",
    cases=[
        matrices(37, 35, 43),
        matrices(1, 1, 1),
        # Whole patches beside ragged ones, with the rows of both inputs aligned, or of only one.
        matrices(261, 20, 132),
        matrices(129, 18, 260),
        matrices(129, 16, 131),
        matrices(256, 64, 256),
    ],
    # Whole tiles along K with partial ones along M and N, the reverse, and a single tile of K.
    extra_cases=[matrices(129, 32, 132), matrices(128, 20, 128), matrices(128, 8, 128)],
    sampled=[Sampled(matrices(999_999, 3, 1073), rows=["a"]), Sampled(matrices(1073, 3, 999_999))],
    expected=lambda a, b: a @ b,
    tolerance=Tolerance(relative=1e-4, absolute=1e-4),
    if_wrong="Check that a's tile is stored and read as [k][row], that each total goes to the row "
    "and column that its factors came from, and that a round multiplies the tiles just filled.",
    slips=[without_last_round(8), without_last_round(16)],
    if_found={
        "race": "With one barrier a round, a fast warp stores the next tiles while a slow one "
        "still reads these. So rounds must take turns between two buffers, with a barrier between "
        "filling a buffer and reading it. If the race is in out, check the guards on the stores.",
        "local-memory": "An array stays in registers only if every index is a constant. Give the "
        "loops over it constant bounds and #pragma unroll. At an edge, guard the loads and the "
        "stores, and let the arithmetic run on zeros.",
    },
    must_heed=["local-memory"],
    budgets=[
        within(
            3,
            "global_load_requests",
            "Load a float4 at a time where the rows are aligned, for a patch of 64 × 64 or more.",
        ),
        at_most(
            10_000,
            "shared_load_requests",
            "Give each thread 8 × 8 results or more, and read both tiles a float4 at a time. For "
            "that, a's tile must be stored transposed.",
        ),
        at_most(
            36_000,
            "shared_load_wavefronts",
            "Neighbouring lanes should read neighbouring float4s. Split a thread's columns into "
            "groups of four that lie apart.",
        ),
        at_least(
            0.7,
            "overlapped_flops_f32",
            "Load the next round into registers before this round's arithmetic, and store it in "
            "shared memory only afterwards. If you do, the compiler has moved the loads down to "
            "the stores: put the barrier after the loads, and leave out __restrict__.",
        ),
        at_most(
            352,
            "barriers",
            "With two buffers that take turns, a round of 8 values of k needs only one barrier.",
        ),
    ],
    benchmark=Benchmark(
        matrices(4096, 4096, 4096),
        library_name="cuBLAS, float32",
        library=lambda a, b, out: a @ b,
        flops=2 * 4096**3,
        tolerance=Tolerance(relative=1e-4, absolute=5e-3),  # rounding grows with K
        expected_on_card=lambda a, b: a @ b,
    ),
)
