"""Provides the emulated GPU that the frontends share.

Start with `emulated.Device`, which holds the allocations and runs each launch.

- `streams` queues kernels and copies, and `pinned_memory` tracks the host's side of them.
- `oom` explains an out-of-memory error, and `memory_timeline` records memory through a run.
- `pointers`, `strided_views` and `interop` map the libraries' arrays to device memory.
- `detection` finds a real GPU.
"""
