"""Defines the commands. Each imports what it needs as it runs, so `--help` and `list` are fast."""
