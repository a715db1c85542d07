"""Observers of the emulator: the checks that find mistakes, and the counters of traffic."""
