"""Detects data races within one launch.

A race is detected in `detector.RaceCheck.on_access`, which compares each access with the `history`
of its cells. `happens_before` decides whether two accesses are ordered, from the clocks that
`synchronization` maintains. `idioms` exempts known correct patterns, and `messages` builds the
finding.

A cell is the unit in which a region is tracked (`emulator.regions.Region`). A stamp packs a thread
and a time into one integer. A strong access is PTX's term for one that may synchronize, such as an
atomic.
"""
