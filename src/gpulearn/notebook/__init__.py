"""Implements the functions that `gpulearn` exports to notebooks."""
