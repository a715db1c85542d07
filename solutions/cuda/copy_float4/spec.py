from gpulearn.grading.spec import (
    Benchmark,
    Case,
    Exercise,
    Sampled,
    Tolerance,
    at_least,
    at_most,
    normal,
    output,
    within,
)


def slices(length, x_skip, out_skip):
    case = Case(x=normal(length), out=output(length), x_skip=x_skip, out_skip=out_skip)
    starts = f"{4 * x_skip} and {4 * out_skip} bytes past a multiple of 16"
    return case.named(f"x[{length}] and out[{length}], {starts}")


GO_WIDE = (
    "Slices that are equally out of line can still go wide. Copy singly up to the first multiple "
    "of 16 bytes, and from there {} a whole float4 at a time."
)

EXERCISE = Exercise(
    entry="copy_float4",
    cases=[
        slices(1003, 0, 0),
        slices(14, 1, 1),
        slices(1, 0, 0),
        slices(2, 1, 1),
        slices(1029, 2, 2),
        slices(4096, 3, 3),
        slices(1500, 0, 2),
        slices(1501, 3, 0),
        slices(40_001, 1, 1),
    ],
    extra_cases=[slices(1502, 1, 2), slices(1503, 3, 1), slices(3, 2, 2), slices(1027, 1, 1)],
    large_case=slices(300_003, 0, 0),
    sampled=[Sampled(slices(2**30 - 3, 0, 0), rows=["x"])],
    expected=lambda x, x_skip, out_skip: x,
    tolerance=Tolerance(relative=0),
    if_wrong="Work out by hand which elements are in your head, body and tail for this case. Is "
    "there a thread for each of them?",
    if_found={
        "misaligned": "A float4 must start at a multiple of 16 bytes, in `x` and in `out`. Look "
        "at `.data.ptr % 16` of both, and copy singly until they are aligned. If the two differ, "
        "they never will be.",
        "out-of-bounds": "All four elements of a float4 must lie inside the slice. So must the "
        "head, though the slice may be shorter than the way to the next multiple of 16.",
    },
    budgets=[
        within(1.25, "global_load_requests", GO_WIDE.format("load")),
        within(1.25, "global_store_requests", GO_WIDE.format("store")),
        within(
            1.25,
            "global_load_sectors",
            "At each step, let neighbouring threads take neighbouring float4s.",
        ),
        at_least(0.5, "global_store_sectors", "Your own kernel must write `out`."),
        at_most(
            64, "busiest_thread_accesses", "A few threads do all the work. Launch more blocks."
        ),
        at_most(0, "library_launches", "Copy every part in your own kernel, the ends too."),
    ],
    benchmark=Benchmark(
        slices((1 << 26) - 1, 1, 1),
        library_name="Tensor.copy_",
        library=lambda x, out, x_skip, out_skip: out.copy_(x),
    ),
)
