"""Thin commands. Each imports what it needs when it runs, so that `--help` and `list` are instant."""
