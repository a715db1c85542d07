"""Runs seeded sequences of allocations and frees, and records the allocator's statistics.

To record them again, on a GPU:

    python tests/support/allocator_traces.py tests/frontends/torch/allocator_traces.json
"""

import json
import random
import re
import sys
from pathlib import Path

import torch

MIB = 1 << 20
STEPS = 150
# The largest request of each run, and its cap in MiB.
RUNS = [(MIB, 6), (4 * MIB, 62), (12 * MIB, 96), (40 * MIB, 160), (40 * MIB, None), (9 * MIB, 45)]
EDGES = [1, 512, 513, MIB, MIB + 1, 2 * MIB, 10 * MIB - 512, 10 * MIB, 11 * MIB, 19 * MIB]
FIGURES = [
    "allocated_bytes.all.current",
    "reserved_bytes.all.current",
    "reserved_bytes.small_pool.current",
    "inactive_split_bytes.all.current",
    "inactive_split.all.current",
    "num_alloc_retries",
]
MESSAGE = r"allocate (.*?)\. GPU.* (\S+ \S+ allowed; .* unallocated)"


def _size(rng, largest):
    if rng.random() < 0.25:
        return rng.choice([size for size in EDGES if size <= largest])
    return rng.randint(1, largest if rng.random() < 0.7 else MIB)


def trace(seed, address_of=torch.Tensor.data_ptr):
    """Yield each step's statistics, with its new tensor's address or its out-of-memory message.

    The last item is all of `memory_stats` at the end.
    """
    (largest, cap), rng, live = RUNS[seed], random.Random(seed), []
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((cap * MIB + 0.5) / total if cap else 1.0)
    for _ in range(STEPS):
        draw, outcome = rng.random(), None
        if draw < 0.04:
            torch.cuda.empty_cache()
        elif draw < 0.42 and live:
            live.pop(rng.randrange(len(live)))
        else:
            try:
                live.append(torch.empty(_size(rng, largest), dtype=torch.uint8, device="cuda"))
                outcome = address_of(live[-1])
            except torch.OutOfMemoryError as error:
                outcome = ": ".join(re.search(MESSAGE, str(error)).groups())
        stats = torch.cuda.memory_stats()
        yield [*(stats[name] for name in FIGURES), outcome]
    torch.cuda.set_per_process_memory_fraction(1.0)
    yield {name: n for name, n in stats.items() if n}


def replay(runs):
    """Yield the same traces from the emulator.

    The allocator breaks ties by address, so each segment is placed where the driver put it.
    """
    from gpulearn.frontends.torch import install, placement
    from gpulearn.frontends.torch.allocator import ALLOCATOR

    def address_of(tensor):
        return placement._residents[tensor.untyped_storage()._cdata].block.address

    install()
    for seed, theirs in enumerate(runs):
        ours = trace(seed, address_of)
        for step in theirs[:-1]:
            ALLOCATOR.addresses = iter(step[-1:])
            yield next(ours)
        yield from ours


if __name__ == "__main__":
    runs = [list(trace(seed)) for seed in range(len(RUNS))]
    record = {"card": torch.cuda.get_device_name(), "torch": torch.__version__, "runs": runs}
    Path(sys.argv[1]).write_text(json.dumps(record, separators=(",", ":")) + "\n")
