"""Implements the functions that `gpulearn` exports to notebooks. Start with `api`."""
