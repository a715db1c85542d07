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
    entry="sgemm_tiled",
    cases=[
        matrices(37, 50, 43),
        matrices(1, 1, 1),
        matrices(70, 3, 5),
        matrices(2, 200, 67),
        matrices(64, 128, 128),
    ],
    # Whole tiles along K with partial ones along M and N, and the reverse.
    extra_cases=[matrices(37, 64, 44), matrices(64, 36, 32)],
    sampled=[Sampled(matrices(999_999, 3, 1073), rows=["a"]), Sampled(matrices(1073, 3, 999_999))],
    expected=lambda a, b: a @ b,
    tolerance=Tolerance(relative=1e-4, absolute=1e-4),
    if_wrong="Check each row length: a[row * K + k], b[k * N + col] and out[row * N + col]. Slots "
    "beyond the edge of a or b must hold 0.",
    slips=[whole_rounds(16), whole_rounds(32)],
    if_found={
        "race": "In a tile, a barrier is missing: a round needs one when the tiles are full, and "
        "one when everyone has read them. In out, two threads have the same element: guard the "
        "row and the column separately, since a column that is too large lands in the next row.",
        "out-of-bounds": "Guard the row and the column of every load and store. If you do, check "
        "that the launch passes the sizes in the kernel's order, which is M, N, K.",
    },
    budgets=[
        within(
            2.5,
            "global_load_sectors",
            "Load each element once for the whole block, into a tile of at least 16 × 16, "
            "with threadIdx.x running along the row.",
        ),
        within(
            1.5,
            "shared_load_wavefronts",
            "Lanes that read down a column of a tile meet in one bank. Let threadIdx.x drive the "
            "last index of b's tile.",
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
