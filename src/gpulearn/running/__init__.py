"""Runs an ordinary script on the emulator, in this process, and keeps what happened."""
