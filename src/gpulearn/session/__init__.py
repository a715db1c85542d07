"""Runs a script on the emulator in this process, and records what happens."""
