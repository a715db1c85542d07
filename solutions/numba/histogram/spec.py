import numpy as np

from gpulearn.grading.spec import (
    Benchmark,
    Case,
    Exercise,
    Sampled,
    Slip,
    Tolerance,
    Values,
    at_most,
    integers,
    output,
    within,
)


def burnt_out(rng, shape):
    """Every value occurs, and three pixels in ten are white."""
    return np.minimum(rng.integers(0, 365, shape, np.uint16), 255)


def picture(length):
    return Case(pixels=Values((length,), "uint8", burnt_out), counts=output(256, dtype="int32"))


BLACK = Case(pixels=integers(4097, high=1, dtype="uint8"), counts=output(256, dtype="int32")).named(
    "pixels[4097], all 0, counts[256]"
)


def counted(pixels):
    return np.bincount(pixels, minlength=256)


def first_bins(count):
    """A handful of pixels can lose their upper bins in other ways, so they match no slip."""
    return lambda pixels: counted(pixels) * ((np.arange(256) < count) | (pixels.size < 256))


EXERCISE = Exercise(
    entry="histogram",
    cases=[picture(3001), picture(1), picture(100), picture(16_384), picture(1_000_000)],
    extra_cases=[BLACK, picture(1003).sliced(pixels=1)],
    sampled=[Sampled(picture(10**9 - 1))],
    expected=counted,
    dtype="int32",
    tolerance=Tolerance(relative=0),
    if_wrong="Check that each pixel is counted by just one thread, and that every block adds all "
    "256 of its counters to `counts`. A thread with no pixel still has its bins to look after.",
    if_found={
        "race": "Threads that add to one counter need cuda.atomic.add, in shared memory as in "
        "global. A barrier must follow the clearing of a block's bins, and another the counting. "
        "Clear `counts` before the launch."
    },
    slips=[
        Slip(
            first_bins(255),
            "Only the last bin is wrong. There are 256 values, from 0 to 255.",
        ),
        Slip(
            first_bins(128),
            "Only the first 128 bins were handed in. A block with fewer threads than bins must "
            "loop over them.",
        ),
    ],
    must_heed=["divergent-barrier"],
    budgets=[
        at_most(
            300_000,
            "global_atomics",
            "Count in shared memory, and hand in each block's 256 counters once. That only pays "
            "if a block takes many more than 256 pixels.",
        ),
        at_most(
            600,
            "busiest_thread_accesses",
            "A few threads do all the work. Launch more blocks, and let a block's threads share "
            "the handing in.",
        ),
        within(
            3,
            "global_load_sectors",
            "Read each pixel once, with neighbouring threads on neighbouring pixels.",
        ),
    ],
    benchmark=Benchmark(
        picture(1 << 26),
        library_name="torch.bincount",
        library=lambda pixels, counts: pixels.bincount(minlength=256).int(),
    ),
)
