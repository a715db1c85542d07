from gpulearn.grading.spec import (
    Benchmark,
    Case,
    Exercise,
    Sampled,
    Tolerance,
    normal,
    uniform,
    within,
)


def picture(rows, cols):
    return Case(raw=normal(rows, cols), dark=uniform(rows), gain=uniform(cols, low=0.5, high=1.5))


EXERCISE = Exercise(
    entry="calibrate",
    cases=[picture(13, 200), picture(1, 1), picture(150, 7), picture(64, 400)],
    large_case=picture(3, 4100),
    sampled=[Sampled(picture(16_383, 16_381), rows=["raw", "dark"])],
    expected=lambda raw, dark, gain: (raw - dark[:, None]) * gain,
    tolerance=Tolerance(relative=1e-5, absolute=1e-5),
    if_wrong="A mask must be true for every real element, and false for every other place.",
    if_found={
        "uninitialized-read": "The store lets through a place that a load masked off. That place "
        "is not a real pixel, so mend the store's mask. `other` would only hide the mistake.",
        "race": "Only one program should reach each pixel. Work out the offsets of a tile that "
        "hangs over the right edge, and see which of them the mask lets through.",
    },
    budgets=[
        within(
            1.25,
            "global_store_sectors",
            "Keep a tile that runs along the rows, and mask the part that hangs over the edge.",
        ),
        within(
            1.1,
            "peak_memory_bytes",
            "A padded copy of the picture takes more memory, and one more pass through it. With "
            "the right masks, the kernel can use `raw` as it is.",
        ),
    ],
    benchmark=Benchmark(
        picture(8192, 8000),
        library_name="(raw - dark[:, None]) * gain",
        library=lambda raw, dark, gain: (raw - dark[:, None]) * gain,
    ),
)
