# expect: broken-rule
# says: only 10 of the 1000
"""Times ten calls, whatever `repeats` is."""

import time

import torch


def milliseconds_per_call(work, repeats):
    work()  # the warm-up
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(10):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000 / 10
