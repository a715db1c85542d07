"""Runs a PTX kernel over a grid of threads, and reports what each thread does to observers.

Start with `execution.execute`. Each thread of a batch of blocks is one lane of NumPy arrays.

- `decode` turns PTX into a control-flow graph (`cfg`) of closures, once for each kernel.
- `isa/` implements the instructions. To add one, see that package's docstring.
- `scheduler` picks the lanes that run next, and `synchronization` holds them at barriers.
- `address_space` executes loads and stores, on the `regions` that `layout` places in `memory`.
- `events` defines what observers see. The checks are in `gpulearn.sanitizer`.
- `taint` and `overflow` follow suspect values to their uses.
- `work_limit`, `termination` and `trip_count` stop a launch that would not finish.
"""
