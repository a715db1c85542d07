"""Defines the commands. `main` lists them all.

Each imports what it needs as it runs, so `--help` and `list` are fast.
"""
