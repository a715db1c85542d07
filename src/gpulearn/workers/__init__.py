"""Child processes that run a learner's code, and the emulator that serves them from outside."""
