from gpulearn.grading.spec import (
    Benchmark,
    Case,
    Exercise,
    Sampled,
    Slip,
    Tolerance,
    normal,
    output,
    within,
)


def matrices(m, k, n):
    return Case(a=normal(m, k), b=normal(k, n), out=output(m, n))


def whole_rounds(step):
    def gives(a, b):
        stop = len(b) // step * step
        return a[:, :stop] @ b[:stop]

    return Slip(gives, "The last round is missing. It must run even if only part of it is in K.")


EXERCISE = Exercise(
    entry="sgemm_registers",
    cases=[
        matrices(37, 27, 43),
        matrices(1, 1, 1),
        matrices(261, 3, 5),
        matrices(130, 41, 259),
        matrices(256, 64, 256),
    ],
    extra_cases=[
        # Whole tiles along K with partial ones along M and N, and the reverse.
        matrices(129, 32, 132),
        matrices(128, 20, 128),
        # The rows of only one input are aligned for a float4.
        matrices(128, 18, 128),
        matrices(128, 16, 131),
    ],
    sampled=[Sampled(matrices(999_999, 3, 1073), rows=["a"]), Sampled(matrices(1073, 3, 999_999))],
    expected=lambda a, b: a @ b,
    tolerance=Tolerance(relative=1e-4, absolute=1e-4),
    if_wrong="total[i][j] must go to the row that its i was read from, and the column that its j "
    "was. Check too that the loaders fill every slot of both tiles, with 0 beyond an edge.",
    slips=[whole_rounds(8), whole_rounds(16)],
    if_found={
        "race": "In a tile, a barrier is missing: a round needs one when the tiles are full, and "
        "one when everyone has read them. In out, two threads have the same element: guard the "
        "row and the column separately, since a column that is too large lands in the next row.",
        "out-of-bounds": "Guard the row and the column of every load and store. If you do, check "
        "that the launch passes the sizes in the kernel's order, which is M, N, K.",
        "local-memory": "An array stays in registers only if every index is a constant. Give the "
        "loops over it constant bounds and #pragma unroll. At an edge, guard the loads and the "
        "stores, and let the arithmetic run on zeros.",
    },
    must_heed=["local-memory"],
    budgets=[
        within(
            3.25,
            "shared_load_wavefronts",
            "Give each thread 4 × 4 results or more, in registers, so that each number that it "
            "reads serves a whole row or column of them. If it has that many, look for bank "
            "conflicts. Spread a thread's rows and columns over the patch, as in tx + 16 * j, so "
            "that neighbouring lanes read neighbouring rows of a's tile and words of b's.",
        ),
        within(
            3,
            "global_load_sectors",
            "Load through shared tiles, for a patch of 64 × 64 or more. Neighbouring threads "
            "should load along a row, and a round should take at least 8 values of k.",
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
