from gpulearn.grading.spec import (
    Benchmark,
    Case,
    Exercise,
    Sampled,
    Tolerance,
    at_most,
    integers,
    normal,
    output,
    within,
)


def matrix(rows, cols):
    return Case(x=normal(rows, cols), out=output(cols, rows))


SPARSE = Case(x=integers(64, 64, low=-1, high=2, dtype="float32"), out=output(64, 64))


def transposed_at(name, index, x):
    return x[index[::-1]]


EXERCISE = Exercise(
    entry="transpose_padded",
    cases=[matrix(50, 83), matrix(1, 1), matrix(115, 20), SPARSE, matrix(128, 192)],
    large_case=matrix(2, 4100),
    sampled=[
        Sampled(matrix(250_000, 11_999), expected_at=transposed_at),
        Sampled(matrix(1001, 250_000), expected_at=transposed_at),
    ],
    expected=lambda x: x.T,
    tolerance=Tolerance(relative=0),
    if_wrong="Two things are transposed: the place of the tile in the matrix, and the place of "
    "each element in the tile. Follow x[0, 1] and x[0, 32] through your kernel by hand.",
    if_found={
        "uninitialized-read": "A place of the tile is filled only if its element of `x` exists, "
        "and some thread's turn comes to it. Work out which element the place stands for. The "
        "tile's corner, the indices within it, and the guard must all be transposed for the store.",
        "out-of-bounds": "The load and the store touch different elements, so each needs its own "
        "guard, on the very indices that it uses. `out` is cols × rows.",
    },
    must_heed=["divergent-barrier"],
    budgets=[
        within(
            1.25,
            "global_load_sectors",
            "Neighbouring lanes should read neighbouring elements of one row of `x`.",
        ),
        within(
            1.25,
            "global_store_sectors",
            "Neighbouring lanes should write neighbouring elements of one row of `out`. Those "
            "come from a column of `x`, so pass them through a tile in shared memory.",
        ),
        within(
            1.25,
            "shared_load_wavefronts",
            "Lanes of one warp read different words of one bank. Down a column, the stride is the "
            "last number of the tile's shape. Work out the word, and then the bank, for each lane. "
            "If the block is under 32 wide, a warp spans several of its rows.",
        ),
        within(
            1.25,
            "shared_store_wavefronts",
            "Lanes of one warp write different words of one bank. Both the rows and the columns "
            "of the tile must be spread over all 32 banks.",
        ),
        at_most(
            128,
            "busiest_thread_accesses",
            "A few threads do all the work. Launch a block for each tile.",
        ),
    ],
    benchmark=Benchmark(
        matrix(8192, 8192),
        library_name="x.T.contiguous()",
        library=lambda x, out: x.T.contiguous(),
    ),
)
