"""A counter that tells a tree in shared memory from one thread's loop, at any block size."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gpulearn.analysis.report import LaunchReport

COUNTER = "busiest_thread_shared_percent"


def serial_counts(names: Iterable[str], reports: Sequence[LaunchReport]) -> dict[str, int]:
    """Return the busiest thread's shared-memory accesses, as a percentage of its block's size.

    A loop over one slot for each thread comes to about 100. Only the launch that loads the most
    counts, since a last pass over a few partial results may well use a tiny block.
    """
    if COUNTER not in names or not reports:
        return {}
    main = max(reports, key=lambda report: report.counters.get("global_load_sectors", 0))
    accesses = main.counters.get("busiest_thread_shared_accesses", 0)
    return {COUNTER: 100 * accesses // main.launch.block_threads}
