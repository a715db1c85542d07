"""Checks an emulated launch for errors, as NVIDIA's Compute Sanitizer does on a GPU.

Start with `inspection.inspect_launch`, which runs a launch under every check. A check is a
`check.Check`: an observer of the events in `emulator.events`.

- `racecheck/` detects data races within a launch, and `streams` between streams.
- `memcheck` finds out-of-bounds and misaligned accesses, and `initcheck` uninitialized reads.
- `synccheck` finds divergent barriers, and `numerics` the origin of a NaN.
- `replay` undoes a launch and repeats it, to confirm a finding or to run an `instrumented` build.
- `trial_launch` and `agreement` compare runs, and `sampling` checks part of a large launch.
"""
