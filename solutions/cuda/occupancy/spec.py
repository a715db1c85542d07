from gpulearn.grading.spec import (
    Benchmark,
    Case,
    Exercise,
    Sampled,
    Slip,
    Tolerance,
    at_least,
    at_most,
    integers,
    no_fewer_than,
    output,
    uniform,
    within,
)

LEVELS = 8192


def pixels(n):
    raw = integers(n, high=LEVELS, dtype="uint16")
    return Case(raw=raw, curve=uniform(LEVELS, low=0.1), out=output(n))


EXERCISE = Exercise(
    entry="apply_curve",
    cases=[pixels(4500), pixels(1), pixels(65_536)],
    extra_cases=[pixels(4100).sliced(raw=1), pixels(4100).sliced(curve=1, out=2)],
    sampled=[Sampled(pixels(2**30 - 3), rows=["raw"])],
    expected=lambda raw, curve: curve[raw],
    tolerance=Tolerance(relative=0),
    host_may_read=["curve"],  # a pixel needs only its own entry
    if_wrong="The kernel and the launch must agree on the size of a block. Does every entry of the "
    "table still get filled, and every pixel get a thread?",
    slips=[
        Slip(
            lambda raw, curve: curve.astype("float16")[raw],
            "The curve has been rounded to float16. The table must keep its size, so let more "
            "threads share it.",
        )
    ],
    budgets=[
        no_fewer_than(
            48,
            "resident_warps",
            "An A100's SM has 65,536 registers, 164 KiB of shared memory and 64 places for warps. "
            "Work out how many blocks each allows. When you lift one limit, the next takes over.",
        ),
        at_most(
            0,
            "local_memory_bytes",
            "Values that do not fit in registers go to memory. A cap on the registers only helps "
            "if the thread also has less to hold. An array needs constant indices to stay in them.",
        ),
        at_least(
            0.5,
            "shared_load_wavefronts",
            "Keep the table in shared memory. In global memory, each lane's lookup is a sector.",
        ),
        within(
            2.5,
            "global_load_sectors",
            "Every block loads the whole table, so give a block 2,048 pixels or more. And keep "
            "neighbouring lanes on neighbouring pixels.",
        ),
        within(
            1.25,
            "global_store_sectors",
            "Write each pixel once, with neighbouring lanes on neighbouring pixels. Do the kernel "
            "and the launch agree on the size of a block?",
        ),
        at_most(
            512, "busiest_thread_accesses", "A few threads do all the work. Launch more blocks."
        ),
    ],
    benchmark=Benchmark(pixels(1 << 26), library_name="the starting code"),
)
