import numpy as np

from gpulearn.grading.spec import (
    Benchmark,
    Case,
    Exercise,
    Sampled,
    Tolerance,
    normal,
    output,
    within,
)


def readings(length):
    return Case(x=normal(length), out=output(length - 1))


EXERCISE = Exercise(
    entry="differences",
    cases=[readings(1000), readings(2), readings(1024), readings(1025), readings(20_000)],
    large_case=readings(300_001),
    sampled=[
        Sampled(readings(10**9), expected_at=lambda name, index, x: x[index[0] + 1] - x[index])
    ],
    expected=lambda x: np.diff(x),
    tolerance=Tolerance(relative=1e-6),
    budgets=[
        within(
            16,
            "busiest_thread_accesses",
            "A few threads do all the work. Keep one thread for each element.",
        ),
    ],
    benchmark=Benchmark(
        readings(1 << 27), library_name="torch.diff", library=lambda x, out: x.diff()
    ),
)
